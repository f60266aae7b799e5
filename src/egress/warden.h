/*
 * Keeps a sandbox's gate: starts it at the guest's first packet, tells it the rules, and kills it
 * if it misbehaves. When a gate goes, so does every flow; the next packet starts another.
 */
#pragma once

#include "rpc/channel.h"

/* Called exactly once, from the loop, unless it is unlinked first. */
struct warden_waiter {
    void (*done)(struct warden_waiter *waiter);
    uint64_t ticket;
    struct list node;
};

struct warden {
    bool running;
    struct channel channel;
    int pidfd;
    struct birth *birth; /* until the nursery has answered */
    ev_tstamp started_at;

    ev_io knocks[2];
    ev_timer pause, deadline;
    uint64_t told, acknowledged;
    struct list waiters;
};

void warden_init(struct warden *warden);
void warden_fini(struct warden *warden);

/* Sends a running gate the rules and the secrets as they are now. */
void warden_tell(struct warden *warden);

/*
 * Waits until the gate has acted on all that it was told, or is dead. Returns false, and never
 * calls the waiter, if that is so already.
 */
bool warden_await(struct warden *warden, struct warden_waiter *waiter);
