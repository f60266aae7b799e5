/* A client or a server, in either version, that records what it gets and sends what it is told. */
#include "http_rig.h"

#include "base/mem.h"

#define PAIRS_MAX 300

static struct call *call_new(struct conn *conn)
{
    require(conn->call_count < PEER_CALLS_MAX);
    return &conn->calls[conn->call_count++];
}

static struct buf *h1_lines(llhttp_t *parser)
{
    struct conn *conn = parser->data;

    return conn->in_body ? &conn->calls[conn->current].trailers : &conn->calls[conn->current].head;
}

static int h1_begin(llhttp_t *parser)
{
    struct conn *conn = parser->data;

    conn->in_body = false;
    if (conn->is_server)
        call_new(conn);
    return 0;
}

static int h1_text(llhttp_t *parser, const char *at, size_t size)
{
    buf_append(h1_lines(parser), at, size);
    return 0;
}

static int h1_after_method(llhttp_t *parser)
{
    return h1_text(parser, " ", 1);
}

static int h1_after_name(llhttp_t *parser)
{
    return h1_text(parser, ": ", 2);
}

static int h1_after_line(llhttp_t *parser)
{
    return h1_text(parser, "\n", 1);
}

static int h1_after_status(llhttp_t *parser)
{
    buf_printf(h1_lines(parser), "%u\n", parser->status_code);
    return 0;
}

static int h1_after_head(llhttp_t *parser)
{
    ((struct conn *)parser->data)->in_body = true;
    return 0;
}

static int h1_body(llhttp_t *parser, const char *at, size_t size)
{
    struct conn *conn = parser->data;

    buf_append(&conn->calls[conn->current].body, at, size);
    return 0;
}

static int h1_end(llhttp_t *parser)
{
    struct conn *conn = parser->data;

    if (conn->is_server || parser->status_code >= 200)
        conn->calls[conn->current++].ended = true;
    return 0;
}

static struct call *h2_call(nghttp2_session *ng, int32_t id)
{
    return nghttp2_session_get_stream_user_data(ng, id);
}

static int h2_begin(nghttp2_session *ng, const nghttp2_frame *frame, void *arg)
{
    struct conn *conn = arg;

    if (frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        struct call *call = call_new(conn);

        call->id = frame->hd.stream_id;
        nghttp2_session_set_stream_user_data(ng, call->id, call);
    }
    conn->in_body = true; /* unless it starts with a pseudo-field */
    return 0;
}

static int h2_field(nghttp2_session *ng, const nghttp2_frame *frame, const uint8_t *raw_name,
                    size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                    void *arg)
{
    struct call *call = h2_call(ng, frame->hd.stream_id);
    const char *name = (const char *)raw_name;
    struct conn *conn = arg;

    conn->in_body &= *name != ':';
    if (strcmp(name, ":method") == 0)
        buf_printf(&call->head, "%s ", value);
    else if (strcmp(name, ":authority") == 0)
        buf_printf(&call->trailers, "Host: %s\n", value); /* until the path has come */
    else if (strcmp(name, ":path") == 0 || strcmp(name, ":status") == 0)
        buf_printf(&call->head, "%s\n%s", value, buf_text(&call->trailers));
    else if (*name != ':')
        buf_printf(conn->in_body ? &call->trailers : &call->head, "%s: %s\n", name, value);
    if (strcmp(name, ":path") == 0)
        buf_fini(&call->trailers);
    return 0;
}

static int h2_data(nghttp2_session *ng, uint8_t flags, int32_t id, const uint8_t *data, size_t size,
                   void *arg)
{
    buf_append(&h2_call(ng, id)->body, data, size);
    return 0;
}

static int h2_frame(nghttp2_session *ng, const nghttp2_frame *frame, void *arg)
{
    struct call *call = h2_call(ng, frame->hd.stream_id);

    if (call && frame->hd.type <= NGHTTP2_HEADERS)
        call->ended |= frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (call && frame->hd.type == NGHTTP2_RST_STREAM)
        call->reset = true;
    return 0;
}

static void attach_h2(struct conn *conn)
{
    nghttp2_settings_entry limit = {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, rig.streams_max};
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;

    nghttp2_option_new(&options);
    nghttp2_option_set_max_send_header_block_length(options, MiB);
    nghttp2_option_set_peer_max_concurrent_streams(options, PEER_CALLS_MAX);
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, h2_begin);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, h2_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, h2_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, h2_frame);
    (conn->is_server ? nghttp2_session_server_new2
                     : nghttp2_session_client_new2)(&conn->ng, callbacks, conn, options);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    nghttp2_submit_settings(conn->ng, 0, &limit, conn->is_server && rig.streams_max);
}

void peer_attach(struct conn *conn, bool is_server)
{
    static const llhttp_settings_t hooks = {
        .on_message_begin = h1_begin,
        .on_method = h1_text,
        .on_method_complete = h1_after_method,
        .on_url = h1_text,
        .on_url_complete = h1_after_line,
        .on_status_complete = h1_after_status,
        .on_header_field = h1_text,
        .on_header_field_complete = h1_after_name,
        .on_header_value = h1_text,
        .on_header_value_complete = h1_after_line,
        .on_headers_complete = h1_after_head,
        .on_body = h1_body,
        .on_message_complete = h1_end,
    };

    conn->calls = mem_zalloc(PEER_CALLS_MAX * sizeof(struct call));
    conn->is_server = is_server;
    conn->room = 256 * KiB;
    llhttp_init(&conn->parser, is_server ? HTTP_REQUEST : HTTP_RESPONSE, &hooks);
    conn->parser.data = conn;
    if (conn->h2)
        attach_h2(conn);
}

void peer_detach(struct conn *conn)
{
    for (size_t i = 0; i < conn->call_count; i++) {
        buf_fini(&conn->calls[i].head);
        buf_fini(&conn->calls[i].body);
        buf_fini(&conn->calls[i].trailers);
        buf_fini(&conn->calls[i].unsent);
    }
    conn->call_count = 0;
    free(take_ptr(conn->calls));
    nghttp2_session_del(take_ptr(conn->ng));
}

bool peer_run(struct conn *conn)
{
    size_t size = conn->stalled ? 0 : conn->from_gate.size;
    const uint8_t *data = conn->from_gate.data;
    bool busy = size > 0;
    ssize_t made;

    if (size > 0 && conn->h2)
        require(nghttp2_session_mem_recv(conn->ng, data, size) >= 0);
    else if (size > 0)
        require(llhttp_execute(&conn->parser, (const char *)data, size) == HPE_OK);
    buf_consume(&conn->from_gate, size);
    while (conn->h2 && !conn->eof && (made = nghttp2_session_mem_send(conn->ng, &data)) > 0) {
        buf_append(&conn->to_gate, data, (size_t)made);
        busy = true;
    }
    return busy;
}

/* The pairs point into `lines`. */
static size_t split_lines(const char *lines, nghttp2_nv pairs[PAIRS_MAX])
{
    size_t count = 0;

    for (const char *end; (end = strchr(lines, '\n')); lines = end + 1) {
        const char *colon = strstr(lines, ": ");

        require(colon && count < PAIRS_MAX);
        pairs[count++] = (nghttp2_nv){(uint8_t *)lines, (uint8_t *)colon + 2,
                                      (size_t)(colon - lines), (size_t)(end - colon - 2)};
    }
    return count;
}

static ssize_t h2_provide(nghttp2_session *ng, int32_t id, uint8_t *data, size_t size,
                          uint32_t *flags, nghttp2_data_source *source, void *arg)
{
    struct call *call = source->ptr;
    nghttp2_nv pairs[PAIRS_MAX];

    size = MIN(size, call->unsent.size);
    if (size == 0 && !call->ending)
        return NGHTTP2_ERR_DEFERRED;
    if (size > 0)
        memcpy(data, call->unsent.data, size);
    buf_consume(&call->unsent, size);
    if (call->unsent.size == 0 && call->ending) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
        if (*call->unsent_trailers) {
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
            nghttp2_submit_trailer(ng, id, pairs, split_lines(call->unsent_trailers, pairs));
        }
    }
    return (ssize_t)size;
}

static void h1_put_lines(struct conn *conn, const char *lines)
{
    for (const char *end; (end = strchr(lines, '\n')); lines = end + 1)
        buf_printf(&conn->to_gate, "%.*s\r\n", (int)(end - lines), lines);
}

static void h1_put_head(struct conn *conn, struct call *call, const char *fields, bool ends)
{
    call->chunked = !ends && !strstr(fields, "content-length");
    h1_put_lines(conn, fields);
    h1_put_lines(conn, call->chunked ? "transfer-encoding: chunked\n\n" : "\n");
}

struct call *peer_request(const char *method, const char *target, const char *fields, bool ends)
{
    struct conn *conn = rig.guest;
    struct call *call = call_new(conn);
    nghttp2_data_provider body = {{.ptr = call}, h2_provide};
    auto_buf struct buf lines = {0};
    nghttp2_nv pairs[PAIRS_MAX];

    if (!conn->h2) {
        buf_printf(&conn->to_gate, "%s %s HTTP/1.1\r\nHost: a.test\r\n", method, target);
        h1_put_head(conn, call, fields, ends);
        return call;
    }
    if (method)
        buf_printf(&lines, ":method: %s\n:scheme: %s\n:authority: a.test\n:path: %s\n", method,
                   rig.tls ? "https" : "http", target);
    buf_printf(&lines, "%s", fields);
    call->id = nghttp2_submit_request(conn->ng, NULL, pairs, split_lines(buf_text(&lines), pairs),
                                      ends ? NULL : &body, call);
    return call;
}

void peer_respond(struct conn *conn, struct call *call, int status, const char *fields, bool ends)
{
    auto_free char *lines = mem_printf(":status: %d\n%s", status, fields);
    nghttp2_data_provider body = {{.ptr = call}, h2_provide};
    nghttp2_nv pairs[PAIRS_MAX];
    size_t count = split_lines(lines, pairs);

    if (!conn->h2) {
        buf_printf(&conn->to_gate, "HTTP/1.1 %d Fine\r\n%s", status,
                   ends && status >= 200 ? "content-length: 0\r\n" : "");
        h1_put_head(conn, call, fields, ends);
    } else if (status < 200) {
        nghttp2_submit_headers(conn->ng, 0, call->id, NULL, pairs, count, NULL);
    } else {
        nghttp2_submit_response(conn->ng, call->id, pairs, count, ends ? NULL : &body);
    }
}

void peer_write(struct conn *conn, struct call *call, const void *data, size_t size)
{
    if (call->chunked)
        buf_printf(&conn->to_gate, "%zx\r\n", size);
    buf_append(conn->h2 ? &call->unsent : &conn->to_gate, data, size);
    if (call->chunked)
        buf_printf(&conn->to_gate, "\r\n");
    if (conn->h2)
        nghttp2_session_resume_data(conn->ng, call->id);
}

void peer_end(struct conn *conn, struct call *call, const char *trailers)
{
    call->ending = true;
    call->unsent_trailers = trailers;
    if (conn->h2)
        nghttp2_session_resume_data(conn->ng, call->id);
    if (call->chunked) {
        h1_put_lines(conn, "0\n");
        h1_put_lines(conn, trailers);
        h1_put_lines(conn, "\n");
    }
}
