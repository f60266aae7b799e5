/* The idle policy: pause, then suspend, then destroy a sandbox that nobody uses. */
#pragma once

#include "sandbox/task.h"

struct idle {
    struct hutch_idle policy;
    ev_timer timer;
    struct task task;
    uint64_t asked_ms; /* what the guest says is known to hold up to then, and no later */
    uint64_t retry_at_ms;
};

/* `policy` may be NULL, here and below. */
int idle_check(const struct hutch_idle *policy, struct error *err);

void idle_init(struct sandbox *sandbox);
void idle_set(struct sandbox *sandbox, const struct hutch_idle *policy);

/* For whenever its state, its uses or its policy have changed. */
void idle_review(struct sandbox *sandbox);

void idle_fini(struct sandbox *sandbox);
