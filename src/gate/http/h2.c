/*
 * Memory is bounded by the streams' windows, which reopen only as the other side takes the bytes.
 * The connection's window reopens at once, so that a stalled stream holds up no other. A stream
 * starts with the protocol's 64 KiB, which is too little for a distant server: one that keeps up is
 * lent more, from an allowance that the whole flow shares.
 */
#include "gate/http/h2.h"

#include "base/mem.h"
#include "base/text.h"

#define STREAM_WINDOW_MAX (4 * MiB)
#define WINDOW_LENT_MAX (8 * MiB)
#define CONNECTION_WINDOW (16 * MiB)

#define CONTINUATIONS_MAX 8
#define FRAMES_QUEUED_MAX 1000 /* a peer that leaves more unread is not read either */
#define FIELD_OVERHEAD 32      /* as the protocol counts a head's size */

struct h2_stream *h2_stream_new(struct h2 *h2)
{
    struct h2_stream *stream = mem_new(struct h2_stream);

    stream->window = NGHTTP2_INITIAL_WINDOW_SIZE;
    list_append(&h2->streams, &stream->link);
    h2->stream_count++;
    return stream;
}

void h2_stream_free(struct h2 *h2, struct h2_stream *stream)
{
    h2->stream_count--;
    list_remove(&stream->link);
    head_fini(&stream->head);
    free(stream);
}

void h2_stream_reset(struct h2 *h2, struct h2_stream *stream, uint32_t code)
{
    if (!stream->reset && !stream->closed)
        nghttp2_submit_rst_stream(h2->ng, NGHTTP2_FLAG_NONE, stream->id, code);
    stream->reset = true;
}

static struct h2_stream *find_stream(const struct h2 *h2, int32_t id)
{
    return nghttp2_session_get_stream_user_data(h2->ng, id);
}

static int on_begin_headers(nghttp2_session *ng, const nghttp2_frame *frame, void *arg)
{
    struct h2 *h2 = arg;
    struct h2_stream *stream;

    h2->heading = frame->hd.stream_id;
    if (!h2->role->faces_guest || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    /* nghttp2 counts the open ones. A closed one stays here until its upload has been passed on. */
    if (h2->stream_count >= 2UL * SESSION_STREAMS_MAX)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    stream = h2_stream_new(h2);
    stream->id = frame->hd.stream_id;
    nghttp2_session_set_stream_user_data(ng, stream->id, stream);
    return 0;
}

/* nghttp2 has seen to it that each is known, in its place, and there only once. */
static void set_pseudo_field(struct head *head, const char *name, struct span value)
{
    if (text_equal(name, ":method"))
        head->method = value;
    else if (text_equal(name, ":scheme"))
        head->scheme = value;
    else if (text_equal(name, ":authority"))
        head->authority = value;
    else if (text_equal(name, ":path"))
        head->target = value;
    else if (text_equal(name, ":status"))
        head->status = (unsigned)strtoul(head_text(head, value), NULL, 10);
}

static int on_header(nghttp2_session *ng, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *arg)
{
    struct h2_stream *stream = find_stream(arg, frame->hd.stream_id);
    struct span stored;

    if (!stream)
        return 0;
    stream->head_size += name_size + value_size + FIELD_OVERHEAD;
    if (stream->head_size > HEAD_SIZE_MAX) {
        head_reject(&stream->head, 431, "its head is too large");
        return 0;
    }
    stored = head_store(&stream->head, value, value_size);
    if (*name == ':')
        set_pseudo_field(&stream->head, (const char *)name, stored);
    else
        head_add_stored(&stream->head, head_store(&stream->head, name, name_size), stored);
    return 0;
}

/* Without this, nghttp2 would drop some such fields in silence. */
static int on_invalid_header(nghttp2_session *ng, const nghttp2_frame *frame, const uint8_t *name,
                             size_t name_size, const uint8_t *value, size_t value_size,
                             uint8_t flags, void *arg)
{
    struct h2_stream *stream = find_stream(arg, frame->hd.stream_id);

    if (stream)
        head_reject(&stream->head, 400, "a header field has a forbidden character");
    return 0;
}

static int on_data(nghttp2_session *ng, uint8_t flags, int32_t id, const uint8_t *data, size_t size,
                   void *arg)
{
    struct h2 *h2 = arg;
    struct h2_stream *stream = find_stream(h2, id);
    struct message *message = stream && stream->exchange ? h2_inbound(h2, stream) : NULL;

    nghttp2_session_consume_connection(ng, size);
    if (!message)
        return 0;
    /* In a bulk transfer, the rest of what was read is likely to be more of the same. */
    if (message->body.size == 0 && stream->window > NGHTTP2_INITIAL_WINDOW_SIZE)
        buf_reserve(&message->body, h2->side.in.size);
    stream->unacknowledged += size;
    exchange_add_body(stream->exchange, message, data, size);
    return 0;
}

static void finish_head(struct h2 *h2, struct h2_stream *stream, bool ends)
{
    bool is_first = h2->role->faces_guest
                        ? !stream->exchange
                        : stream->exchange && !exchange_has_response(stream->exchange);

    stream->head_size = 0;
    if (!is_first)
        return;
    head_check(&stream->head);
    if (ends && stream->head.length < 0)
        stream->head.length = 0;
    h2->role->on_head(h2, stream);
}

static int on_frame(nghttp2_session *ng, const nghttp2_frame *frame, void *arg)
{
    struct h2 *h2 = arg;
    struct h2_stream *stream = find_stream(h2, frame->hd.stream_id);
    bool ends = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

    h2->heading = 0;
    if (frame->hd.type == NGHTTP2_SETTINGS || frame->hd.type == NGHTTP2_GOAWAY) {
        h2->greeted = true;
        session_dispatch(h2->side.session);
    }
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (frame->hd.type == NGHTTP2_HEADERS)
        finish_head(h2, stream, ends);
    if (ends && stream->exchange)
        exchange_end_body(stream->exchange, h2_inbound(h2, stream), &stream->head);
    return 0;
}

/* nghttp2 resets a malformed stream by itself, and this is the one sign that it always gives. */
static int on_frame_sent(nghttp2_session *ng, const nghttp2_frame *frame, void *arg)
{
    struct h2 *h2 = arg;
    struct h2_stream *stream;

    if (frame->hd.type != NGHTTP2_RST_STREAM)
        return 0;
    stream = find_stream(h2, frame->hd.stream_id);
    if (stream && frame->rst_stream.error_code == NGHTTP2_PROTOCOL_ERROR && h2->role->on_malformed)
        h2->role->on_malformed(h2, stream);
    return 0;
}

static int on_stream_close(nghttp2_session *ng, int32_t id, uint32_t code, void *arg)
{
    struct h2 *h2 = arg;
    struct h2_stream *stream = find_stream(h2, id);

    if (h2->heading == id)
        h2->heading = 0;
    if (stream) {
        stream->closed = true;
        h2->role->on_close(h2, stream, code);
    }
    return 0;
}

static nghttp2_session_callbacks *make_callbacks(void)
{
    nghttp2_session_callbacks *callbacks = NULL;

    nghttp2_session_callbacks_new(&callbacks);
    mem_check(callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    h2_set_body_sender(callbacks);
    return callbacks;
}

static nghttp2_option *make_options(void)
{
    nghttp2_option *options = NULL;

    nghttp2_option_new(&options);
    mem_check(options);
    nghttp2_option_set_no_auto_window_update(options, true);
    nghttp2_option_set_no_closed_streams(options, true);
    /* Blanks around a value are common, and clients bear them. They are dropped, as in HTTP/1. */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, true);
    nghttp2_option_set_max_continuations(options, CONTINUATIONS_MAX);
    /* Whatever was let in must fit on the way out, or its stream would hang. */
    nghttp2_option_set_max_send_header_block_length(options, 4 * HEAD_SIZE_MAX);
    return options;
}

void h2_init(struct h2 *h2, const struct h2_role *role)
{
    nghttp2_session_callbacks *callbacks = make_callbacks();
    nghttp2_option *options = make_options();
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, SESSION_STREAMS_MAX},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HEAD_SIZE_MAX},
        {NGHTTP2_SETTINGS_ENABLE_PUSH, false}, /* last, since only a client says it */
    };

    h2->role = role;
    list_init(&h2->streams);
    if (role->faces_guest)
        nghttp2_session_server_new2(&h2->ng, callbacks, h2, options);
    else
        nghttp2_session_client_new2(&h2->ng, callbacks, h2, options);
    mem_check(h2->ng);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);

    nghttp2_submit_settings(h2->ng, NGHTTP2_FLAG_NONE, settings,
                            ARRAY_SIZE(settings) - role->faces_guest);
    nghttp2_session_set_local_window_size(h2->ng, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
}

void h2_fini(struct h2 *h2)
{
    nghttp2_session_del(h2->ng);
    list_each (stream, &h2->streams, struct h2_stream, link)
        h2_stream_free(h2, stream);
}

void h2_receive(struct h2 *h2)
{
    struct side *side = &h2->side;

    if (nghttp2_session_get_outbound_queue_size(h2->ng) > FRAMES_QUEUED_MAX)
        return;
    side_fill(side, SIDE_READ_MAX);
    if (side->in.size > 0 && nghttp2_session_mem_recv(h2->ng, side->in.data, side->in.size) < 0)
        h2->broken = true;
    buf_consume(&side->in, side->in.size);
}

static void widen(struct h2 *h2, struct h2_stream *stream)
{
    struct session *session = h2->side.session;
    size_t more = MIN(3 * stream->window, STREAM_WINDOW_MAX - stream->window);

    more = MIN(more, WINDOW_LENT_MAX - session->window_lent);
    stream->passed = 0;
    if (more == 0)
        return;
    stream->window += more;
    stream->exchange->window_lent += more;
    session->window_lent += more;
    nghttp2_session_set_local_window_size(h2->ng, NGHTTP2_FLAG_NONE, stream->id,
                                          (int32_t)stream->window);
}

void h2_stream_update(struct h2 *h2, struct h2_stream *stream)
{
    const struct message *in = h2_inbound(h2, stream), *out = h2_outbound(h2, stream);

    if (stream->unacknowledged > in->body.size && !in->ended) {
        size_t taken = stream->unacknowledged - in->body.size;

        nghttp2_session_consume_stream(h2->ng, stream->id, taken);
        stream->unacknowledged -= taken;
        stream->passed += taken;
        if (stream->passed >= stream->window / 2 && in->ready == 0)
            widen(h2, stream);
    }
    if (stream->deferred && (out->ready > 0 || out->ended)) {
        stream->deferred = false;
        nghttp2_session_resume_data(h2->ng, stream->id);
    }
}

void h2_send(struct h2 *h2)
{
    struct side *side = &h2->side;

    while (!h2->broken && !side->blocked) {
        const uint8_t *data;
        ssize_t size = side_is_full(side) ? 0 : nghttp2_session_mem_send(h2->ng, &data);
        bool was_full = side_is_full(side);

        h2->broken = size < 0;
        if (size > 0) {
            buf_append(&side->out, data, (size_t)size);
            continue;
        }
        side_flush(side);
        if (!was_full)
            break;
    }
    /* In case h2_receive() held back for frames that have now gone. */
    side->hungry |= nghttp2_session_get_outbound_queue_size(h2->ng) <= FRAMES_QUEUED_MAX;
}

bool h2_is_over(const struct h2 *h2)
{
    return h2->broken || h2->side.eof ||
           (!nghttp2_session_want_read(h2->ng) && !nghttp2_session_want_write(h2->ng) &&
            h2->side.out.size == 0);
}
