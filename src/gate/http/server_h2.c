/* A server that speaks HTTP/2. */
#include "gate/http/h2.h"
#include "gate/http/servers.h"

struct server {
    struct h2 h2;
    bool reused; /* it has served before, and may have been closing when it was asked again */
};

static void on_head(struct h2 *h2, struct h2_stream *stream)
{
    if (stream->head.status < 100)
        head_reject(&stream->head, 502, "it has no status");
    exchange_respond(stream->exchange, &stream->head);
}

/* A stream beyond the last one in a GOAWAY ends as refused too. */
static void on_close(struct h2 *h2, struct h2_stream *stream, uint32_t code)
{
    container_of(h2, struct server, h2)->reused |= code == NGHTTP2_NO_ERROR;
    if (stream->exchange && code == NGHTTP2_REFUSED_STREAM)
        exchange_retry(stream->exchange, "it refused the stream");
    else if (stream->exchange)
        exchange_release(stream->exchange, "the stream was reset");
    h2_stream_free(h2, stream);
    session_dispatch(h2->side.session);
}

static void hang_up(struct server *server)
{
    static const char why[] = "it closed the connection";

    list_each (stream, &server->h2.streams, struct h2_stream, link) {
        struct exchange *exchange = take_ptr(stream->exchange);

        if (exchange && (stream->id <= 0 || (server->reused && exchange_is_idempotent(exchange))))
            exchange_retry(exchange, why);
        else if (exchange)
            exchange_release(exchange, why);
    }
    side_close(&server->h2.side);
}

static void step(struct side *side)
{
    struct server *server = container_of(side, struct server, h2.side);
    struct h2 *h2 = &server->h2;

    h2_receive(h2);
    if (!h2_is_over(h2)) {
        list_each (stream, &h2->streams, struct h2_stream, link) {
            if (stream->id == 0 && !h2_submit_request(h2, stream))
                on_close(h2, stream, NGHTTP2_REFUSED_STREAM);
            else if (stream->exchange)
                h2_stream_update(h2, stream);
        }
        h2_send(h2);
    }
    if (h2_is_over(h2))
        hang_up(server);
}

static enum side_room room(struct side *side, const struct exchange *exchange)
{
    struct h2 *h2 = container_of(side, struct h2, side);
    uint32_t limit =
        nghttp2_session_get_remote_settings(h2->ng, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);

    if (exchange->websocket || side->deaf || !nghttp2_session_check_request_allowed(h2->ng))
        return SIDE_FULL;
    /* Until it has named its limit, one stream is all that is sure to be taken. */
    if (!h2->greeted)
        return h2->stream_count == 0 ? SIDE_HAS_ROOM : SIDE_SETTLING;
    return h2->stream_count < MIN(limit, SESSION_STREAMS_MAX) ? SIDE_HAS_ROOM : SIDE_FULL;
}

static void take(struct side *side, struct exchange *exchange)
{
    struct server *server = container_of(side, struct server, h2.side);

    h2_stream_new(&server->h2)->exchange = exchange;
    /* What cannot be sent twice is worth a last look at whether the server is still there. */
    side->readable |= server->reused && !exchange_is_idempotent(exchange);
}

static void drop(struct side *side, struct exchange *exchange)
{
    struct h2 *h2 = container_of(side, struct h2, side);

    list_each (stream, &h2->streams, struct h2_stream, link) {
        if (stream->exchange != exchange)
            continue;
        stream->exchange = NULL;
        if (stream->id == 0)
            h2_stream_free(h2, stream);
        else
            h2_stream_reset(h2, stream, NGHTTP2_CANCEL);
    }
}

static void fini(struct side *side)
{
    h2_fini(container_of(side, struct h2, side));
}

struct side *server_h2_new(struct session *session, struct conn *conn)
{
    static const struct side_ops ops = {step, fini, room, take, drop};
    static const struct h2_role role = {false, on_head, on_close};
    struct server *server = side_new(sizeof(*server), &ops, session, conn);

    h2_init(&server->h2, &role);
    return &server->h2.side;
}
