/*
 * Draining. The host does the refusing (host_drain()); this says how far it has come and, if asked
 * to, suspends the sandboxes that are left, oldest first and a few at a time.
 */
#pragma once

#include "sandbox/task.h"

#define DRAIN_SUSPENDS_AT_ONCE 4

struct drain {
    struct host *host;
    bool suspending;   /* there are sandboxes that it has yet to come to */
    uint64_t visited;  /* the `order` of the last that it came to */
    uint32_t failures; /* of this pass */
    char *caller;
    ev_timer next;
    struct drain_lane {
        struct task task;
        struct drain *drain;
        char *caller;
    } lanes[DRAIN_SUSPENDS_AT_ONCE];
};

void drain_init(struct drain *drain, struct host *host);

/* Begins no more suspends. */
void drain_stop(struct drain *drain);

/* Once the host has settled. A zeroed one is fine. */
void drain_fini(struct drain *drain);

struct hutch_drain drain_report(const struct drain *drain);
