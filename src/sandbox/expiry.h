/* A sandbox's time to live. */
#pragma once

#include "sandbox/task.h"

struct expiry {
    ev_timer timer;
    struct task task;
    uint64_t retry_at_ms;
};

void expiry_init(struct sandbox *sandbox);

/* Gives it this long from now; 0 is for ever. */
void expiry_set(struct sandbox *sandbox, uint64_t ttl_ms);

/* For whenever its state or `expires_ms` has changed. */
void expiry_review(struct sandbox *sandbox);

void expiry_fini(struct sandbox *sandbox);

/* Whether the end of its time only puts it to sleep. */
bool expiry_suspends(const struct sandbox *sandbox);
