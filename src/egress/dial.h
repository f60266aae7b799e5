/*
 * Connecting to the outside. For a name, that means to the daemon's own current addresses for it,
 * one after another: IPv4 first, and IPv6 if none of those answers. Each is checked as it is tried.
 */
#pragma once

#include "base/buf.h"
#include "egress/lookup.h"

#include <ev.h>

struct dial {
    /* The owner's. `done` runs once, from the loop, unless dial_fini() comes first. */
    void (*done)(struct dial *dial, const struct error *err);
    void *owner;
    const char *name; /* NULL to dial `address` itself */
    uint16_t port;
    bool udp;

    struct address address; /* the guest's choice at first, and then the one that was tried last */
    int fd;                 /* connected if it succeeded */

    struct lookup lookup; /* its addresses are the ones to try */
    size_t tried;
    struct error err;
    bool tunnelled, asked;
    struct buf proxy_reply;
    ev_io ready;
    ev_timer timer;
};

void dial_start(struct dial *dial, struct egress *egress);
void dial_fini(struct dial *dial);
