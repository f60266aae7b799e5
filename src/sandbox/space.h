/*
 * Where the state folder's space went, and pruning. Each notes on the loop whose folders are whose,
 * and measures on a worker.
 */
#pragma once

#include "sandbox/host.h"

struct space_viewer {
    struct actor actor; /* it is copied */
    bool is_operator;   /* and so may see and prune what tenants share */
    uint64_t due_us;
};

/* Runs once, from the loop, with an error or with the method's result. */
typedef void space_done_fn(void *arg, const struct error *err, const void *result);

void space_measure(struct host *host, struct space_viewer viewer, space_done_fn *done, void *arg);
void space_prune(struct host *host, struct space_viewer viewer, bool dry_run, space_done_fn *done,
                 void *arg);
