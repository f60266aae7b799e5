/* A client for Firecracker's HTTP API, which trusts Firecracker no further than the guest. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <ev.h>
#include <jansson.h>
#include <llhttp.h>
#include <stdbool.h>

#define FIRECRACKER_REPLY_MAX (16 * KiB)

/* The owner sets the first three. None runs inside firecracker_api_send(), or may call fini. */
struct firecracker_api {
    /* Returns a new non-blocking connection, or -1 to be asked again soon. */
    int (*dial)(struct firecracker_api *api);
    /* Every request has been carried out, or one was refused and those behind it are dropped. */
    void (*on_idle)(struct firecracker_api *api, const struct error *err);
    /* Firecracker is talking nonsense. One that merely hangs up is exiting, and is not reported. */
    void (*on_fault)(struct firecracker_api *api, const struct error *err);

    struct ev_loop *loop;
    int fd;
    ev_io readable;
    ev_timer redial;
    struct buf requests; /* each ends with a NUL; only the first is on the wire */
    llhttp_t parser;
    struct buf body;
    size_t reply_size;
};

void firecracker_api_init(struct firecracker_api *api, struct ev_loop *loop);
void firecracker_api_fini(struct firecracker_api *api);

/* Queues a request, such as "PUT /vsock", and takes `body`. The first request dials. */
void firecracker_api_send(struct firecracker_api *api, const char *request, json_t *body);
