/*
 *     recall the names -+-> look at the opening -+-> get a certificate -> shake hands -> inspect
 *                       |                        +-> inspect in the clear
 *                       +------------------------+-> dial -> relay
 *
 * route.c decides at each fork, and again when the rules change.
 *
 * Where an opaque rule covers a flow that is being looked at, the guest may be waiting for a server
 * that speaks first; or it may only be slow. So after a silence the server is dialled but the look
 * goes on, and whichever side speaks first settles it.
 */
#include "gate/triage.h"

#include "base/mem.h"
#include "gate/conn_setup.h"
#include "gate/flow.h"
#include "gate/inspect.h"
#include "gate/leaf.h"
#include "gate/relay.h"
#include "gate/tls.h"
#include "gate/upstream.h"

#define TIMEOUT_S 120 /* an emulated guest can take many seconds over a handshake */
#define SILENCE_S 0.3
#define WEB_SILENCE_S 5.0 /* on the ports where the client is all but sure to begin */

struct triage {
    struct flow *flow;
    struct conn *guest;
    struct opening opening;
    struct route route;
    ev_timer deadline, silence;

    uint32_t recall; /* the request, while `recalling` */
    bool recalling;
    struct leaf_wait leaf;
    SSL *ssl; /* the guest's connection's */

    const char *dialled; /* the name, for the next two */
    struct upstream *upstream;
    struct conn *server;
};

static void drop_server(struct triage *triage)
{
    upstream_cancel(take_ptr(triage->upstream));
    conn_abort(take_ptr(triage->server));
}

/* Leaves the flow and the guest's connection. */
static void triage_free(struct triage *triage)
{
    ev_timer_stop(gate.loop, &triage->deadline);
    ev_timer_stop(gate.loop, &triage->silence);
    if (triage->recalling)
        rpc_forget(&gate.daemon.peer, triage->recall);
    list_remove(&triage->leaf.node);
    drop_server(triage);
    free(triage);
}

static void give_up(struct triage *triage, void (*end_conn)(struct conn *conn))
{
    end_conn(triage->guest);
    flow_end(triage->flow);
    triage_free(triage);
}

static void give_up_with_alert(struct triage *triage)
{
    conn_write(triage->guest, HELLO_REFUSAL, sizeof HELLO_REFUSAL - 1);
    give_up(triage, conn_close);
}

static void report(const struct triage *triage, struct route route)
{
    const struct opening *opening = &triage->opening;

    gate_report_denial((struct inner_egress_denied_params){
        .layer = opening->kind == OPENING_TLS ? "tls" : "tcp",
        .reason = route.reason,
        .rule = route.rule,
        .name = opening->hello.given[0] ? opening->hello.given : route.name,
        .address = triage->flow->address,
        .port = triage->flow->port,
    });
}

static void start_inspection(struct triage *triage)
{
    struct flow *flow = triage->flow;
    struct conn *guest = triage->guest;
    const char *sni = triage->route.name;

    triage_free(triage);
    flow->on_review = NULL;
    conn_own(guest, NULL, NULL);
    inspect_start(flow, guest, sni);
}

static void shake_hands(void *owner)
{
    struct triage *triage = owner;

    if (conn_handshake(triage->guest) == 0) {
        start_inspection(triage);
    } else if (errno == EPROTO) {
        auto_free char *reason = mem_printf("the handshake failed: %s", tls_explain(triage->ssl));

        report(triage, (struct route){.reason = reason});
        give_up(triage, conn_close);
    } else if (errno != EAGAIN) {
        give_up(triage, conn_abort);
    }
}

static void on_leaf(struct leaf_wait *wait, SSL *ssl)
{
    struct triage *triage = container_of(wait, struct triage, leaf);

    if (!ssl) {
        give_up_with_alert(triage);
        return;
    }
    triage->ssl = ssl;
    conn_start_tls(triage->guest, ssl);
    conn_own(triage->guest, shake_hands, triage);
    conn_want(triage->guest, true, false);
}

static void decide(struct triage *triage);

static void on_server_first(void *owner)
{
    struct triage *triage = owner;

    triage->opening.kind = OPENING_OTHER;
    decide(triage);
}

static void use_server(struct triage *triage)
{
    if (triage->route.kind == ROUTE_LOOK) {
        /* It is now as good as an opaque flow, which may be idle for as long as it likes. */
        ev_timer_stop(gate.loop, &triage->deadline);
        conn_own(triage->server, on_server_first, triage);
        conn_want(triage->server, true, false);
        return;
    }
    relay_start(triage->flow, triage->guest, take_ptr(triage->server), &triage->opening,
                triage->route);
    triage_free(triage);
}

static void on_dialled(void *arg, struct conn *server, const struct error *err)
{
    struct triage *triage = arg;

    triage->upstream = NULL;
    triage->server = server;
    if (err)
        give_up(triage, conn_abort);
    else
        use_server(triage);
}

static void dial(struct triage *triage, const char *name)
{
    struct upstream_target target = {name, triage->flow->address, triage->flow->port};

    if (name != triage->dialled)
        drop_server(triage);
    triage->dialled = name;
    if (triage->server)
        use_server(triage);
    else if (!triage->upstream)
        triage->upstream = upstream_open(&target, on_dialled, triage);
}

static void on_silence(struct ev_loop *loop, ev_timer *timer, int events)
{
    struct triage *triage = container_of(timer, struct triage, silence);
    struct route cover = route_cover(triage->flow);

    if (cover.kind == ROUTE_OPAQUE && conn_peeked(triage->guest)->size == 0)
        dial(triage, cover.name);
}

static void look(void *owner)
{
    struct triage *triage = owner;
    const struct buf *seen = conn_peeked(triage->guest);
    ssize_t got = conn_peek(triage->guest, HELLO_MAX);

    if (got > 0) {
        opening_parse(&triage->opening, seen->data, seen->size);
    } else if (got == 0 && route_cover(triage->flow).kind == ROUTE_OPAQUE) {
        triage->opening.kind = OPENING_OTHER;
    } else if (got == 0 || errno != EAGAIN) {
        give_up(triage, got == 0 ? conn_close : conn_abort);
        return;
    }
    if (triage->opening.kind != OPENING_UNSEEN)
        decide(triage);
}

static void start_looking(struct triage *triage)
{
    bool is_web = triage->flow->port == 80 || triage->flow->port == 443;

    conn_own(triage->guest, look, triage);
    conn_want(triage->guest, true, false);
    ev_timer_set(&triage->silence, is_web ? WEB_SILENCE_S : SILENCE_S, 0);
    ev_timer_start(gate.loop, &triage->silence);
}

static void decide(struct triage *triage)
{
    triage->route = route_choose(triage->flow, &triage->opening);
    conn_want(triage->guest, false, false);
    ev_timer_stop(gate.loop, &triage->silence);
    ev_timer_again(gate.loop, &triage->deadline);

    switch (triage->route.kind) {
    case ROUTE_REFUSE:
        report(triage, triage->route);
        if (triage->opening.kind == OPENING_TLS)
            give_up_with_alert(triage);
        else
            give_up(triage, conn_abort);
        break;
    case ROUTE_LOOK:
        start_looking(triage);
        break;
    case ROUTE_OPAQUE:
    case ROUTE_TLS:
        dial(triage, triage->route.name);
        break;
    case ROUTE_INSPECT:
        drop_server(triage);
        if (triage->route.name)
            leaf_get(triage->route.name, triage->flow->port, &triage->leaf);
        else
            start_inspection(triage);
        break;
    }
}

static void on_review(struct flow *flow)
{
    struct triage *triage = flow->owner;

    if (triage->route.kind == ROUTE_LOOK) {
        /* Nothing has passed yet, so it can start over. */
        struct route cover = route_cover(flow);

        if (cover.kind != ROUTE_OPAQUE || cover.name != triage->dialled)
            drop_server(triage);
        decide(triage);
    } else if (triage->route.kind == ROUTE_INSPECT
                   ? route_choose(flow, &triage->opening).kind != ROUTE_INSPECT
                   : !route_may_relay(flow, &triage->opening, triage->route.name)) {
        give_up(triage, conn_abort);
    }
}

static void on_recalled(void *arg, const struct error *err, const void *result)
{
    struct triage *triage = arg;

    triage->recalling = false;
    if (err) {
        give_up(triage, conn_abort);
        return;
    }
    flow_set_names(triage->flow, result);
    triage->flow->on_review = on_review;
    decide(triage);
}

static void on_deadline(struct ev_loop *loop, ev_timer *timer, int events)
{
    give_up(container_of(timer, struct triage, deadline), conn_abort);
}

void triage_start(struct flow *flow, struct conn *guest)
{
    struct inner_egress_recall_params params = {flow->address};
    struct triage *triage = mem_new(struct triage);
    struct error err;

    *triage = (struct triage){.flow = flow, .guest = guest, .leaf.done = on_leaf};
    flow->owner = triage;
    ev_init(&triage->silence, on_silence);
    ev_timer_init(&triage->deadline, on_deadline, TIMEOUT_S, TIMEOUT_S);
    ev_timer_start(gate.loop, &triage->deadline);

    triage->recalling = rpc_request(&gate.daemon.peer, &rpc_method_egress_recall, &params,
                                    on_recalled, triage, &triage->recall, &err) == 0;
    if (!triage->recalling)
        give_up(triage, conn_abort);
}
