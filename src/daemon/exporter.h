/*
 * /metrics and /health over HTTP, for Prometheus and for load balancers. It is the only TCP port
 * of a daemon that runs as root, so it does the least that will serve: of one short request on
 * each connection it keeps the method and the path, and no byte that it was sent is ever sent back.
 */
#pragma once

#include "daemon/config.h"

#include <ev.h>

struct exporter {
    struct operations *operations;
    struct ev_loop *loop;
    int fd; /* -1 if it is off */
    ev_io acceptable;
    ev_timer respite;
    struct list visitors; /* oldest first */
    size_t count;
};

/* Listens at once, if there is an endpoint. Even a failure needs exporter_fini(). */
int exporter_init(struct exporter *exporter, struct operations *operations,
                  const struct endpoint *endpoint, struct error *err);
void exporter_start(struct exporter *exporter);

/* Closes the port and every connection. Twice is harmless. */
void exporter_fini(struct exporter *exporter);
