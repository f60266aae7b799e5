/* Messages on their way out over HTTP/2. nghttp2 frames a body, but never holds its bytes. */
#include "gate/http/h2.h"

#include <stdio.h>
#include <string.h>

#define FRAME_HEADER_SIZE 9
/* A full frame is then one TLS record, and four of them are one write. */
#define FRAME_BODY_MAX (16 * KiB - FRAME_HEADER_SIZE)
#define PSEUDO_FIELDS_MAX 4

/* nghttp2 copies these, and puts the names in lower case. */
struct pairs {
    nghttp2_nv items[PSEUDO_FIELDS_MAX + HEAD_FIELDS_MAX];
    size_t count;
};

static void add_pair(struct pairs *pairs, const char *name, const char *value)
{
    pairs->items[pairs->count++] =
        (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value)};
}

static void add_fields(struct pairs *pairs, const struct head *head)
{
    head_each (field, head)
        if (field->kind != FIELD_HOST)
            add_pair(pairs, head_text(head, field->name), head_text(head, field->value));
}

static void submit_trailers(struct h2 *h2, const struct h2_stream *stream, const struct head *head)
{
    struct pairs pairs;

    pairs.count = 0;
    add_fields(&pairs, head);
    nghttp2_submit_trailer(h2->ng, stream->id, pairs.items, pairs.count);
}

static ssize_t measure_frame(nghttp2_session *ng, int32_t id, uint8_t *unused, size_t limit,
                             uint32_t *flags, nghttp2_data_source *source, void *arg)
{
    struct h2_stream *stream = source->ptr;
    const struct message *message = stream->exchange ? h2_outbound(arg, stream) : NULL;
    size_t size = message ? MIN(message->ready, MIN(limit, FRAME_BODY_MAX)) : 0;

    if (message && message->ended && size == message->body.size) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
        if (message->trailers.count > 0) {
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
            submit_trailers(arg, stream, &message->trailers);
        }
    } else if (size == 0) {
        stream->deferred = true;
        return NGHTTP2_ERR_DEFERRED;
    }
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    return (ssize_t)size;
}

static int send_frame(nghttp2_session *ng, nghttp2_frame *frame, const uint8_t *header, size_t size,
                      nghttp2_data_source *source, void *arg)
{
    struct h2 *h2 = arg;
    struct h2_stream *stream = source->ptr;
    struct message *message = h2_outbound(h2, stream);
    struct buf *out = &h2->side.out;

    /* Room for the frames that will follow, so that the buffer does not grow for each. */
    if (message->ready > size && out->capacity < SIDE_OUT_FULL)
        buf_reserve(out, SIDE_OUT_FULL + size + KiB);
    buf_append(out, header, FRAME_HEADER_SIZE);
    exchange_take_body(stream->exchange, message, size, out);
    return side_is_full(&h2->side) ? NGHTTP2_ERR_PAUSE : 0;
}

void h2_set_body_sender(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_send_data_callback(callbacks, send_frame);
}

static bool is_only_a_head(const struct message *message)
{
    return message_is_drained(message) && message->trailers.count == 0;
}

bool h2_submit_request(struct h2 *h2, struct h2_stream *stream)
{
    const struct message *request = &stream->exchange->request;
    const struct head *head = &request->head;
    nghttp2_data_provider body = {{.ptr = stream}, measure_frame};
    struct pairs pairs;

    pairs.count = 0;
    add_pair(&pairs, ":method", head_text(head, head->method));
    add_pair(&pairs, ":scheme", h2->side.session->sni ? "https" : "http");
    add_pair(&pairs, ":authority", head_text(head, head->authority));
    add_pair(&pairs, ":path", head_text(head, head->target));
    add_fields(&pairs, head);
    stream->id = nghttp2_submit_request(h2->ng, NULL, pairs.items, pairs.count,
                                        is_only_a_head(request) ? NULL : &body, stream);
    return stream->id > 0;
}

void h2_submit_response(struct h2 *h2, struct h2_stream *stream, const struct head *head)
{
    nghttp2_data_provider body = {{.ptr = stream}, measure_frame};
    struct pairs pairs;
    char status[12];

    snprintf(status, sizeof(status), "%u", head->status);
    pairs.count = 0;
    add_pair(&pairs, ":status", status);
    add_fields(&pairs, head);
    if (head->status < 200)
        nghttp2_submit_headers(h2->ng, NGHTTP2_FLAG_NONE, stream->id, NULL, pairs.items,
                               pairs.count, NULL);
    else
        nghttp2_submit_response(h2->ng, stream->id, pairs.items, pairs.count,
                                is_only_a_head(&stream->exchange->response) ? NULL : &body);
}
