/* A guest that speaks HTTP/2. */
#include "base/bucket.h"
#include "gate/http/guest.h"
#include "gate/http/h2.h"

/* A reset stream no longer counts as open, but the server may still be working on it. */
static const struct rate reset_rate = {.per_s = 50, .burst = 500};

struct guest {
    struct h2 h2;
    struct bucket resets;
};

/* HTTP/2 splits a Cookie, to compress it better. HTTP/1 allows only one. */
static void join_cookies(struct head *head)
{
    struct field *first = head_find(head, FIELD_COOKIE);
    auto_buf struct buf joined = {0};

    if (head_count(head, FIELD_COOKIE) < 2)
        return;
    head_each (field, head) {
        if (field->kind != FIELD_COOKIE)
            continue;
        buf_printf(&joined, "%s%s", joined.size > 0 ? "; " : "", head_text(head, field->value));
        if (field != first)
            field->kind = FIELD_HOP;
    }
    head_set(head, first, buf_text(&joined));
}

static void on_head(struct h2 *h2, struct h2_stream *stream)
{
    join_cookies(&stream->head);
    session_set_deadline(h2->side.session, 0);
    stream->exchange = exchange_start(h2->side.session, &stream->head);
}

static void on_malformed(struct h2 *h2, struct h2_stream *stream)
{
    static const char reason[] = "it is not well-formed HTTP/2";

    if (stream->exchange) {
        exchange_refuse(stream->exchange, 400, reason, NULL);
    } else {
        head_reject(&stream->head, 400, reason);
        stream->exchange = exchange_start(h2->side.session, &stream->head);
    }
}

static void discard(struct h2 *h2, struct h2_stream *stream)
{
    if (stream->exchange)
        exchange_free(stream->exchange);
    h2_stream_free(h2, stream);
}

static void on_close(struct h2 *h2, struct h2_stream *stream, uint32_t code)
{
    struct guest *guest = container_of(h2, struct guest, h2);
    const struct exchange *exchange = stream->exchange;
    bool answered = exchange && exchange->answering && message_is_drained(&exchange->response);

    if (!answered && !bucket_take(&guest->resets, reset_rate, ev_now(gate.loop)))
        nghttp2_session_terminate_session(h2->ng, NGHTTP2_ENHANCE_YOUR_CALM);
    /* A server that has answered early may still be reading. */
    if (!answered || !exchange->request.ended || !exchange->server)
        discard(h2, stream);
}

static void respond(struct h2 *h2, struct h2_stream *stream)
{
    struct exchange *exchange = stream->exchange;
    struct head interim = {0};

    /* Interim heads have no window. They wait in the exchange, which holds only so many. */
    if (exchange->answering || h2->side.blocked)
        return;
    while (exchange_take_interim(exchange, &interim)) {
        h2_submit_response(h2, stream, &interim);
        head_fini(&interim);
    }
    if (exchange_has_response(exchange)) {
        h2_submit_response(h2, stream, &exchange->response.head);
        exchange->answering = true;
    }
}

static void update(struct h2 *h2, struct h2_stream *stream)
{
    if (stream->closed) {
        if (!stream->exchange->server)
            discard(h2, stream);
        return;
    }
    respond(h2, stream);
    h2_stream_update(h2, stream);
}

/* Resets the streams that have had all that they will get, and says whether there were any. */
static bool reset_spent(struct h2 *h2)
{
    bool any = false;

    list_each (stream, &h2->streams, struct h2_stream, link) {
        const struct exchange *exchange = stream->exchange;

        if (!exchange || !exchange->answering || exchange->server || stream->reset)
            continue;
        if (nghttp2_session_get_stream_local_close(h2->ng, stream->id) == 1)
            h2_stream_reset(h2, stream, NGHTTP2_NO_ERROR);
        else if (exchange->cut && exchange->response.ready == 0)
            h2_stream_reset(h2, stream, NGHTTP2_INTERNAL_ERROR);
        any |= stream->reset;
    }
    return any;
}

static void step(struct side *side)
{
    struct h2 *h2 = container_of(side, struct h2, side);

    h2_receive(h2);
    list_each (stream, &h2->streams, struct h2_stream, link)
        if (stream->exchange)
            update(h2, stream);
    h2_send(h2);
    if (reset_spent(h2))
        h2_send(h2);

    if (h2->heading != 0 || !h2->greeted)
        session_await_head(side->session);
    else
        session_set_deadline(side->session, 0);
    if (h2->broken || side->deaf)
        session_end(side->session, SESSION_ABORTED);
    else if (h2_is_over(h2))
        session_end(side->session, SESSION_CLOSED);
}

static void fini(struct side *side)
{
    struct h2 *h2 = container_of(side, struct h2, side);

    list_each (stream, &h2->streams, struct h2_stream, link)
        if (stream->exchange)
            exchange_free(stream->exchange);
    h2_fini(h2);
}

struct side *guest_h2_new(struct session *session, struct conn *conn)
{
    static const struct side_ops ops = {step, fini};
    static const struct h2_role role = {true, on_head, on_close, on_malformed};
    struct guest *guest = side_new(sizeof(*guest), &ops, session, conn);

    session->guest_is_h2 = true;
    h2_init(&guest->h2, &role);
    return &guest->h2.side;
}
