#include "gate/http/servers.h"

#include "base/mem.h"
#include "base/text.h"
#include "gate/http/secrets.h"
#include "gate/http/vet.h"
#include "gate/upstream.h"

#define SERVERS_MAX SESSION_STREAMS_MAX /* enough for every stream to have its own */
#define DIALS_MAX 6                     /* under way at once */

struct dial {
    struct session *session;
    struct list link;
    struct upstream *upstream;
    char *name;
    enum upstream_layer layer;
    bool spoken_for; /* by an exchange, in this round of dispatch */
};

static bool is_server(const struct side *side)
{
    return side != side->session->guest;
}

static enum upstream_layer layer_for(const struct exchange *exchange)
{
    if (!exchange->session->sni)
        return UPSTREAM_PLAIN;
    return exchange->websocket ? UPSTREAM_HTTP1 : UPSTREAM_HTTP2_OR_1;
}

static bool dial_suits(const struct dial *dial, const struct exchange *exchange)
{
    return dial->layer == layer_for(exchange) &&
           text_equal(dial->name, exchange_server_name(exchange));
}

static void dial_free(struct dial *dial)
{
    list_remove(&dial->link);
    free(dial->name);
    free(dial);
}

static unsigned status_for(const struct error *err)
{
    if (err->code == HUTCH_ERR_PERMISSION_DENIED)
        return 403;
    return err->code == HUTCH_ERR_BUSY ? 503 : 502;
}

/* If the server has been reached before, the others in line still have hope. */
static void fail_waiting(const struct dial *dial, const struct error *err)
{
    bool reached = false;

    list_each (side, &dial->session->sides, struct side, link)
        reached |= is_server(side) && text_equal(side->name, dial->name);
    list_each (exchange, &dial->session->waiting, struct exchange, waiting) {
        if (!dial_suits(dial, exchange))
            continue;
        exchange_fail(exchange, status_for(err), "%s", err->message);
        if (reached)
            break;
    }
}

static void on_dialled(void *arg, struct conn *conn, const struct error *err)
{
    struct dial *dial = arg;
    struct session *session = dial->session;

    if (conn) {
        /* In the clear, a guest that starts with HTTP/2 knows that its server does. */
        bool h2 = session->sni ? conn_is_h2(conn) : session->guest_is_h2;
        struct side *server = h2 ? server_h2_new(session, conn) : server_h1_new(session, conn);

        server->name = take_ptr(dial->name);
        session->met_h1 = !h2;
    } else {
        fail_waiting(dial, err);
    }
    dial_free(dial);
    session_dispatch(session);
}

/* Whether there may be one more connection, if need be at the cost of an idle one. */
static bool make_room(struct session *session, size_t dials)
{
    struct side *idle = NULL;
    size_t count = dials;

    list_each (side, &session->sides, struct side, link) {
        count += is_server(side);
        if (!idle && is_server(side) && side->active == 0)
            idle = side;
    }
    if (count >= SERVERS_MAX && idle)
        side_close(idle);
    return count < SERVERS_MAX || idle;
}

static void dial_for(struct exchange *exchange)
{
    struct session *session = exchange->session;
    struct upstream_target target = {exchange_server_name(exchange), session->flow->address,
                                     session->flow->port, layer_for(exchange)};
    struct dial *dial;
    size_t count = 0;

    /* One connection will do for all, unless it has turned out to carry one at a time. */
    list_each (other, &session->dials, struct dial, link) {
        if (dial_suits(other, exchange) && !(session->met_h1 && other->spoken_for)) {
            other->spoken_for = true;
            return;
        }
        count++;
    }
    if (count == DIALS_MAX || !make_room(session, count))
        return;

    dial = mem_new(struct dial);
    *dial = (struct dial){session, .name = mem_strdup(target.name), target.layer, true};
    list_append(&session->dials, &dial->link);
    target.name = dial->name;
    dial->upstream = upstream_open(&target, on_dialled, dial);
}

static void place(struct exchange *exchange)
{
    bool settling = false;

    list_each (side, &exchange->session->sides, struct side, link) {
        enum side_room room;

        if (!is_server(side) || !text_equal(side->name, exchange_server_name(exchange)))
            continue;
        room = side->ops->room(side, exchange);
        settling |= room == SIDE_SETTLING;
        if (room == SIDE_HAS_ROOM) {
            if (!secrets_insert(exchange))
                return;
            list_remove(&exchange->waiting);
            exchange->server = side;
            side->active++;
            side->ops->take(side, exchange);
            side_wake(side);
            return;
        }
    }
    if (!settling)
        dial_for(exchange);
}

void servers_dispatch(struct session *session)
{
    list_each (dial, &session->dials, struct dial, link)
        dial->spoken_for = false;
    list_each (exchange, &session->waiting, struct exchange, waiting)
        place(exchange);
}

static void dial_cancel(struct dial *dial)
{
    upstream_cancel(dial->upstream);
    dial_free(dial);
}

void servers_review(struct session *session)
{
    list_each (dial, &session->dials, struct dial, link)
        if (!vet_server(session, dial->name))
            dial_cancel(dial);
    list_each (side, &session->sides, struct side, link)
        if (is_server(side) && !vet_server(session, side->name))
            side_abort(side);
}

void servers_close(struct session *session)
{
    list_each (dial, &session->dials, struct dial, link)
        dial_cancel(dial);
    list_each (side, &session->sides, struct side, link)
        if (is_server(side))
            side_close(side);
}
