/*
 * llhttp reads heads and chunks. Other bodies need no parser, and are read straight into the
 * exchange's queue. How much llhttp forgives at the ends of lines depends on its version, so
 * those are checked here as well.
 */
#include "gate/http/h1.h"

#include <string.h>

#define QUEUE_FULL (32 * KiB)
#define AFTER_CHUNK 256 /* in `last`: no byte's value */

static struct h1_reader *reader_of(llhttp_t *parser)
{
    return container_of(parser, struct h1_reader, parser);
}

static bool may_follow(int last, uint8_t c)
{
    if (last == '\r')
        return c == '\n';
    if (last == AFTER_CHUNK)
        return c == '\r';
    return c != '\n' && !(last == '\n' && (c == ' ' || c == '\t'));
}

/* Checks what the parser has passed, up to `end`, that was not body. */
static bool check_lines(struct h1_reader *reader, const char *end)
{
    const char *at = reader->unchecked;
    int last = reader->last;

    reader->overhead += (size_t)(end - at);
    if (reader->overhead > HEAD_SIZE_MAX)
        return head_reject(&reader->head, 431, "its head is too large");
    for (; at < end; last = (uint8_t)*at++)
        if (!may_follow(last, (uint8_t)*at))
            return head_reject(&reader->head, 400, "a line is folded, or does not end in CRLF");
    reader->last = last;
    reader->unchecked = end;
    return true;
}

static int on_method(llhttp_t *parser, const char *at, size_t size)
{
    head_extend(&reader_of(parser)->head, &reader_of(parser)->head.method, at, size);
    return 0;
}

static int on_url(llhttp_t *parser, const char *at, size_t size)
{
    head_extend(&reader_of(parser)->head, &reader_of(parser)->head.target, at, size);
    return 0;
}

static int on_status(llhttp_t *parser, const char *at, size_t size)
{
    head_extend(&reader_of(parser)->head, &reader_of(parser)->head.reason, at, size);
    return 0;
}

static int on_name(llhttp_t *parser, const char *at, size_t size)
{
    head_extend(&reader_of(parser)->head, &reader_of(parser)->name, at, size);
    return 0;
}

static int on_value(llhttp_t *parser, const char *at, size_t size)
{
    head_extend(&reader_of(parser)->head, &reader_of(parser)->value, at, size);
    return 0;
}

static int on_field_end(llhttp_t *parser)
{
    struct h1_reader *reader = reader_of(parser);

    head_add_stored(&reader->head, reader->name, reader->value);
    reader->name = reader->value = (struct span){0};
    return 0;
}

static int on_chunk_data(llhttp_t *parser, const char *at, size_t size)
{
    struct h1_reader *reader = reader_of(parser);

    if (size == 0)
        return 0;
    if (!check_lines(reader, at))
        return HPE_USER;
    reader->unchecked = at + size;
    reader->overhead = 0;
    reader->last = AFTER_CHUNK;
    exchange_add_body(reader->exchange, reader->message, at, size);
    return 0;
}

static int on_end(llhttp_t *parser)
{
    return HPE_PAUSED;
}

void h1_reader_reset(struct h1_reader *reader, llhttp_type_t type)
{
    static const llhttp_settings_t hooks = {
        .on_method = on_method,
        .on_url = on_url,
        .on_status = on_status,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_header_value_complete = on_field_end,
        .on_headers_complete = on_end,
        .on_body = on_chunk_data,
        .on_message_complete = on_end,
    };

    head_fini(&reader->head);
    *reader = (struct h1_reader){0};
    llhttp_init(&reader->parser, type, &hooks);
}

static enum h1_progress fault(struct h1_reader *reader, unsigned status, const char *reason)
{
    head_reject(&reader->head, status, reason);
    return H1_FAULT;
}

static enum h1_progress parser_fault(struct h1_reader *reader, llhttp_errno_t code)
{
    switch (code) {
    case HPE_INVALID_METHOD:
        return fault(reader, 501, "it does not start with a known method of HTTP");
    case HPE_UNEXPECTED_CONTENT_LENGTH:
    case HPE_INVALID_CONTENT_LENGTH:
    case HPE_INVALID_TRANSFER_ENCODING:
    case HPE_INVALID_CHUNK_SIZE:
        return fault(reader, 400, "it is not clear where its body ends");
    default:
        return fault(reader, 400, "it is not well-formed HTTP/1.1");
    }
}

/* Parses what has been read, up to the end of a head or of the last chunk. */
static enum h1_progress parse(struct h1_reader *reader, struct buf *in)
{
    const char *start = (const char *)in->data, *end = start + in->size;
    llhttp_errno_t code;

    reader->unchecked = start;
    code = llhttp_execute(&reader->parser, start, in->size);
    if (code != HPE_OK && code != HPE_PAUSED)
        return parser_fault(reader, code);
    if (code == HPE_PAUSED) {
        end = llhttp_get_error_pos(&reader->parser);
        llhttp_resume(&reader->parser);
    }
    if (!check_lines(reader, end) || reader->head.fault)
        return H1_FAULT;
    buf_consume(in, (size_t)(end - start));
    return code == HPE_PAUSED ? H1_DONE : H1_WAITING;
}

static enum h1_progress finish_head(struct h1_reader *reader)
{
    const llhttp_t *parser = &reader->parser;
    struct head *head = &reader->head;
    bool is_request = parser->type == HTTP_REQUEST;

    head->status = parser->status_code;
    reader->is_1_0 = parser->http_minor == 0;
    reader->keep_alive = reader->is_1_0 ? head_lists(head, FIELD_CONNECTION, "keep-alive")
                                        : !head_lists(head, FIELD_CONNECTION, "close");
    reader->overhead = 0;
    if (parser->http_major != 1 || (!is_request && head->status < 100))
        return fault(reader, 400, "it is not well-formed HTTP/1.1");
    if (!head_check(head))
        return H1_FAULT;

    if (head_find(head, FIELD_CODING)) {
        if (reader->is_1_0 || !(parser->flags & F_CHUNKED))
            return fault(reader, 400, "it is not clear where its body ends");
        reader->framing = H1_CHUNKED;
    } else if (head->length >= 0 || is_request) {
        head->length = MAX(head->length, 0);
        reader->framing = H1_SIZED;
        reader->left = (uint64_t)head->length;
    } else {
        reader->framing = H1_UNTIL_CLOSE;
    }
    return H1_DONE;
}

enum h1_progress h1_read_head(struct h1_reader *reader, struct side *side)
{
    enum h1_progress progress = H1_WAITING;

    while (progress == H1_WAITING && (side->in.size > 0 || side_fill(side, H1_HEAD_READ)))
        progress = parse(reader, &side->in);
    return progress == H1_DONE ? finish_head(reader) : progress;
}

/* Moves bytes that have no framing among them, and says whether there were any. */
static bool read_plain(struct h1_reader *reader, struct side *side)
{
    size_t size = reader->framing == H1_SIZED ? MIN(reader->left, SIDE_READ_MAX) : SIDE_READ_MAX;
    struct buf *body = &reader->message->body;

    if (side->in.size > 0) {
        size = MIN(size, side->in.size);
        exchange_add_body(reader->exchange, reader->message, side->in.data, size);
        buf_consume(&side->in, size);
    } else if ((size = side_read(side, body, size)) > 0) {
        exchange_add_body(reader->exchange, reader->message, body->data + body->size, size);
    }
    if (reader->framing == H1_SIZED)
        reader->left -= size;
    return size > 0;
}

static enum h1_progress run_dry(struct h1_reader *reader, const struct side *side)
{
    if (!side->eof)
        return H1_WAITING;
    if (reader->framing == H1_UNTIL_CLOSE && !side->reset)
        return H1_DONE;
    return fault(reader, 400, "its body was cut off");
}

enum h1_progress h1_read_body(struct h1_reader *reader, struct side *side,
                              struct exchange *exchange, struct message *message)
{
    enum h1_progress progress = H1_WAITING;

    reader->exchange = exchange;
    reader->message = message;
    while (progress == H1_WAITING) {
        if (reader->framing == H1_SIZED && reader->left == 0)
            return H1_DONE;
        if (message->ready >= QUEUE_FULL || exchange_has_dropped(exchange, message))
            break;
        if (reader->framing != H1_CHUNKED) {
            if (!read_plain(reader, side))
                return run_dry(reader, side);
        } else if (side->in.size > 0 || side_fill(side, SIDE_READ_MAX)) {
            progress = parse(reader, &side->in);
        } else {
            return run_dry(reader, side);
        }
    }
    return progress;
}
