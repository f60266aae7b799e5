#include "gate/upstream.h"

#include "base/mem.h"
#include "gate/conn_setup.h"
#include "gate/dial.h"
#include "gate/gate.h"
#include "gate/tls.h"

#define TIMEOUT_S 60

struct upstream {
    char name[NAME_SIZE]; /* or the address, for messages */
    uint16_t port;
    enum upstream_layer layer;
    upstream_fn *done;
    void *arg;

    struct dial *dial;
    struct conn *conn;
    SSL *ssl; /* the connection's */
    ev_timer deadline;
    struct error err; /* what the deadline reports */
};

void upstream_cancel(struct upstream *upstream)
{
    if (!upstream)
        return;
    ev_timer_stop(gate.loop, &upstream->deadline);
    dial_cancel(upstream->dial);
    conn_abort(upstream->conn);
    free(upstream);
}

static void finish(struct upstream *upstream, const struct error *err)
{
    struct conn *conn = err ? NULL : take_ptr(upstream->conn);

    if (conn)
        conn_own(conn, NULL, NULL);
    upstream->done(upstream->arg, conn, err);
    upstream_cancel(upstream);
}

static void on_deadline(struct ev_loop *loop, ev_timer *timer, int events)
{
    struct upstream *upstream = container_of(timer, struct upstream, deadline);

    finish(upstream, &upstream->err);
}

static void shake_hands(void *owner)
{
    struct upstream *upstream = owner;

    if (conn_handshake(upstream->conn) == 0) {
        finish(upstream, NULL);
    } else if (errno != EAGAIN) {
        error_format(&upstream->err, HUTCH_ERR_UNAVAILABLE, 0, "%s %s:%u: %s",
                     tls_is_distrusted(upstream->ssl) ? "cannot verify the certificate of"
                                                      : "cannot set up TLS with",
                     upstream->name, upstream->port, tls_explain(upstream->ssl));
        finish(upstream, &upstream->err);
    }
}

static void on_dialled(void *arg, int fd, uint32_t flow, const struct error *err)
{
    struct upstream *upstream = arg;

    upstream->dial = NULL;
    if (!err)
        upstream->conn = conn_from_daemon(fd, flow);
    if (err || upstream->layer == UPSTREAM_PLAIN) {
        finish(upstream, err);
        return;
    }
    upstream->ssl = tls_new_client(upstream->name, upstream->layer == UPSTREAM_HTTP2_OR_1);
    conn_start_tls(upstream->conn, upstream->ssl);
    conn_own(upstream->conn, shake_hands, upstream);
    conn_want(upstream->conn, true, false);
    shake_hands(upstream);
}

struct upstream *upstream_open(const struct upstream_target *target, upstream_fn *done, void *arg)
{
    struct inner_egress_dial_params params = {target->address, target->port, target->name};
    struct address address = address_from_ipv4(target->address);
    struct upstream *upstream = mem_new(struct upstream);

    *upstream =
        (struct upstream){.port = target->port, .layer = target->layer, .done = done, .arg = arg};
    snprintf(upstream->name, NAME_SIZE, "%s", target->name ?: address_text(&address));
    error_format(&upstream->err, HUTCH_ERR_TIMEOUT, 0, "%s:%u has not answered in %d seconds",
                 upstream->name, upstream->port, TIMEOUT_S);

    upstream->dial = dial_start(&params, on_dialled, upstream, &upstream->err);
    ev_timer_init(&upstream->deadline, on_deadline, upstream->dial ? TIMEOUT_S : 0, 0);
    ev_timer_start(gate.loop, &upstream->deadline);
    return upstream;
}
