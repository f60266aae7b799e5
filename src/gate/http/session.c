#include "gate/http/session.h"

#include "base/mem.h"
#include "gate/http/exchange.h"
#include "gate/http/servers.h"

static void schedule(struct session *session)
{
    ev_feed_event(gate.loop, &session->turn, EV_CUSTOM);
}

void side_wake(struct side *side)
{
    if (!side || list_linked(&side->awake))
        return;
    list_append(&side->session->awake, &side->awake);
    schedule(side->session);
}

static void on_ready(void *owner)
{
    struct side *side = owner;

    side->readable = true;
    side->blocked = false;
    side_wake(side);
}

static void on_idle(struct ev_loop *loop, ev_timer *idle, int events)
{
    side_close(container_of(idle, struct side, idle));
}

void side_close_after(struct side *side, double seconds)
{
    side->idle.repeat = seconds;
    ev_timer_again(gate.loop, &side->idle);
}

void *side_new(size_t size, const struct side_ops *ops, struct session *session, struct conn *conn)
{
    struct side *side = mem_zalloc(size);

    *side = (struct side){.ops = ops, .session = session, .conn = conn};
    list_append(&session->sides, &side->link);
    ev_init(&side->idle, on_idle);
    conn_own(conn, on_ready, side);
    side_wake(side);
    return side;
}

void side_close(struct side *side)
{
    if (side->ops->fini)
        side->ops->fini(side);
    session_dispatch(side->session);
    ev_timer_stop(gate.loop, &side->idle);
    list_remove(&side->link);
    list_remove(&side->awake);
    conn_close(side->conn);
    buf_fini(&side->in);
    buf_fini(&side->out);
    free(side->name);
    free(side);
}

void side_abort(struct side *side)
{
    conn_abort(take_ptr(side->conn));
    side_close(side);
}

size_t side_read(struct side *side, struct buf *into, size_t limit)
{
    ssize_t size;

    side->hungry = true;
    if (!side->readable || side->eof)
        return 0;
    side->readable = false;
    size = conn_read(side->conn, buf_reserve(into, limit), limit);
    side->reset = size < 0 && errno != EAGAIN;
    side->eof = size == 0 || side->reset;
    return (size_t)MAX(size, 0);
}

bool side_fill(struct side *side, size_t limit)
{
    size_t size = side_read(side, &side->in, limit);

    side->in.size += size;
    buf_consume(&side->in, 0); /* a quiet connection keeps no buffer */
    return size > 0;
}

void side_flush(struct side *side)
{
    while (side->out.size > 0 && !side->blocked && !side->deaf) {
        ssize_t size = conn_write(side->conn, side->out.data, side->out.size);

        if (size > 0)
            buf_consume(&side->out, (size_t)size);
        else if (size < 0 && errno == EAGAIN)
            side->blocked = true;
        else
            side->deaf = true;
    }
    if (side->deaf) {
        buf_fini(&side->out);
    } else if (side->finishing && !side->finished && side->out.size == 0) {
        side->finished = true;
        conn_finish(side->conn);
    }
}

static void watch(struct side *side)
{
    bool read = side->hungry && !side->eof, write = side->out.size > 0;

    if (read != side->wants_read || write != side->wants_write)
        conn_want(side->conn, read, write);
    side->wants_read = read;
    side->wants_write = write;
}

static void session_free(struct session *session)
{
    list_each (exchange, &session->exchanges, struct exchange, link)
        exchange_withdraw(exchange);
    servers_close(session);
    if (session->state == SESSION_CLOSED)
        side_close(session->guest);
    else
        side_abort(session->guest);

    ev_clear_pending(gate.loop, &session->turn);
    ev_timer_stop(gate.loop, &session->deadline);
    flow_end(session->flow);
    free(session->sni);
    free(session);
}

void session_run(struct session *session)
{
    while (session->state == SESSION_OPEN) {
        struct side *side = list_first(&session->awake, struct side, awake);

        if (side) {
            list_remove(&side->awake);
            side->hungry = false;
            side->ops->step(side);
        } else if (session->needs_dispatch) {
            session->needs_dispatch = false;
            servers_dispatch(session);
        } else {
            list_each (each, &session->sides, struct side, link)
                watch(each);
            ev_clear_pending(gate.loop, &session->turn);
            return;
        }
    }
    session_free(session);
}

static void on_turn(struct ev_loop *loop, ev_idle *turn, int events)
{
    session_run(container_of(turn, struct session, turn));
}

static void on_deadline(struct ev_loop *loop, ev_timer *deadline, int events)
{
    session_end(container_of(deadline, struct session, deadline), SESSION_ABORTED);
}

struct session *session_new(struct flow *flow, const char *sni)
{
    struct session *session = mem_new(struct session);

    session->flow = flow;
    session->sni = mem_strdup(sni);
    list_init(&session->sides);
    list_init(&session->exchanges);
    list_init(&session->waiting);
    list_init(&session->dials);
    list_init(&session->awake);
    ev_idle_init(&session->turn, on_turn);
    ev_set_priority(&session->turn, EV_MINPRI);
    ev_init(&session->deadline, on_deadline);
    return session;
}

void session_end(struct session *session, enum session_state how)
{
    session->state = MAX(session->state, how);
    schedule(session);
}

void session_dispatch(struct session *session)
{
    session->needs_dispatch = true;
    schedule(session);
}

void session_set_deadline(struct session *session, double seconds)
{
    session->deadline.repeat = seconds;
    ev_timer_again(gate.loop, &session->deadline);
}

void session_await_head(struct session *session)
{
    if (!ev_is_active(&session->deadline))
        session_set_deadline(session, SESSION_HEAD_TIMEOUT_S);
}
