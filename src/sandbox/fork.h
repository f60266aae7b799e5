/* A fork: one snapshot, and then a create from it for each child. All of them start, or none. */
#pragma once

#include "sandbox/sandbox.h"

/* The owner zeroes it, and sets the first group. */
struct fork {
    /* Runs once, from the loop. After a success it may read `children` and `snapshot`. */
    void (*done)(struct fork *fork, const struct error *err);
    struct actor actor;
    struct hutch_sandbox_fork_params *params; /* all of these must last until then */

    struct fork_child {
        struct sandbox *sandbox; /* NULL once it has gone */
        struct fork *fork;
        struct sandbox_waiter started, gone;
    } * children;
    size_t count;
    struct snapshot *snapshot;

    struct host *host;
    struct task task;
    size_t starting, living;
    struct store_waiter confirmed;
    struct error failure;
};

int fork_start(struct fork *fork, struct sandbox *parent, struct error *err);
void fork_cancel(struct fork *fork, const struct error *why);
