#include "gate/http/h1.h"

#include <string.h>

#define PIECE_MAX (2 * SIDE_READ_MAX) /* of a body, in one write */

static void put(struct buf *out, const char *text)
{
    buf_append(out, text, strlen(text));
}

static void put_span(struct buf *out, const struct head *head, struct span span, const char *after)
{
    buf_append(out, head_text(head, span), span.size);
    put(out, after);
}

static void put_fields(struct buf *out, const struct head *head)
{
    head_each (field, head) {
        put_span(out, head, field->name, ": ");
        put_span(out, head, field->value, "\r\n");
    }
}

static struct h1_writer end_head(struct buf *out, enum h1_framing framing, int64_t length,
                                 const char *connection)
{
    if (framing == H1_CHUNKED)
        put(out, "Transfer-Encoding: chunked\r\n");
    if (connection) {
        put(out, "Connection: ");
        put(out, connection);
        put(out, "\r\n");
    }
    put(out, "\r\n");
    return (struct h1_writer){framing, (uint64_t)MAX(length, 0)};
}

struct h1_writer h1_write_request(struct buf *out, const struct exchange *exchange,
                                  const char *connection)
{
    const struct head *head = &exchange->request.head;

    put_span(out, head, head->method, " ");
    put_span(out, head, head->target, " HTTP/1.1\r\n");
    if (!head_find(head, FIELD_HOST)) {
        put(out, "Host: ");
        put_span(out, head, head->authority, "\r\n");
    }
    put_fields(out, head);
    if (head->length == 0 && !head_find(head, FIELD_LENGTH) && exchange_expects_body(exchange))
        put(out, "Content-Length: 0\r\n");
    return end_head(out, head->length < 0 ? H1_CHUNKED : H1_SIZED, head->length, connection);
}

/* For a response that came without one: over HTTP/2, or from the gate itself. */
static const char *usual_reason(unsigned status)
{
    static const struct {
        unsigned status;
        const char *words;
    } reasons[] = {
        {100, "Continue"},
        {200, "OK"},
        {201, "Created"},
        {204, "No Content"},
        {206, "Partial Content"},
        {301, "Moved Permanently"},
        {302, "Found"},
        {304, "Not Modified"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {501, "Not Implemented"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(reasons); i++)
        if (reasons[i].status == status)
            return reasons[i].words;
    return "";
}

struct h1_writer h1_write_response(struct buf *out, const struct head *head, bool bodiless,
                                   bool can_chunk, const char *connection)
{
    unsigned status = head->status;
    char digits[] = {(char)('0' + status / 100), (char)('0' + status / 10 % 10),
                     (char)('0' + status % 10), ' ', '\0'};

    put(out, "HTTP/1.1 ");
    put(out, digits);
    put(out, head->reason.size > 0 ? head_text(head, head->reason) : usual_reason(status));
    put(out, "\r\n");
    put_fields(out, head);
    if (status == 101)
        return end_head(out, H1_UNTIL_CLOSE, 0, connection);
    if (bodiless)
        return end_head(out, H1_SIZED, 0, connection);
    if (head->length < 0)
        return end_head(out, can_chunk ? H1_CHUNKED : H1_UNTIL_CLOSE, 0, connection);
    if (head->length == 0 && !head_find(head, FIELD_LENGTH))
        put(out, "Content-Length: 0\r\n");
    return end_head(out, H1_SIZED, head->length, connection);
}

static size_t sendable(const struct h1_writer *writer, const struct message *message)
{
    size_t size = MIN(message->ready, PIECE_MAX);

    if (writer->framing != H1_SIZED)
        return size;
    /* The last byte says that the message is whole, which an HTTP/2 stream may yet take back. */
    return MIN(size, writer->left - (writer->left > 0 && !message->ended));
}

static void end_body(struct h1_writer *writer, struct side *side, const struct message *message)
{
    if (writer->framing == H1_CHUNKED) {
        put(&side->out, "0\r\n");
        put_fields(&side->out, &message->trailers);
        put(&side->out, "\r\n");
    }
    side->finishing |= writer->framing == H1_UNTIL_CLOSE;
    writer->done = true;
}

void h1_write_body(struct h1_writer *writer, struct side *side, struct exchange *exchange,
                   struct message *message)
{
    size_t size;

    if (side->out.size >= SIDE_OUT_FULL)
        side_flush(side);
    do {
        size = side_is_full(side) ? 0 : sendable(writer, message);
        if (size > 0 && writer->framing == H1_CHUNKED) {
            buf_reserve(&side->out, size + 32);
            buf_printf(&side->out, "%zx\r\n", size);
        }
        exchange_take_body(exchange, message, size, &side->out);
        if (size > 0 && writer->framing == H1_CHUNKED)
            put(&side->out, "\r\n");
        if (writer->framing == H1_SIZED)
            writer->left -= size;
        if (!writer->done && message_is_drained(message))
            end_body(writer, side, message);
        side_flush(side);
    } while (size > 0);
}
