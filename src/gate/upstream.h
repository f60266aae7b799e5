/* Getting a connection to the outside: the daemon dials, and the gate may then shake hands. */
#pragma once

#include "base/error.h"
#include "gate/conn.h"

#include <stdint.h>

enum upstream_layer {
    UPSTREAM_PLAIN,
    /* TLS, verified against the name, that offers: */
    UPSTREAM_HTTP1,
    UPSTREAM_HTTP2_OR_1,
};

struct upstream_target {
    const char *name; /* NULL to dial the address itself, in the clear */
    uint32_t address; /* where the guest has connected to */
    uint16_t port;
    enum upstream_layer layer;
};

/* Exactly one of `conn` and `err` is set. The message is fit to show to the guest. */
typedef void upstream_fn(void *arg, struct conn *conn, const struct error *err);

/* `done` runs once, later and within a deadline, unless the attempt is cancelled before that. */
struct upstream *upstream_open(const struct upstream_target *target, upstream_fn *done, void *arg);
void upstream_cancel(struct upstream *upstream);
