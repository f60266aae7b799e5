/*
 * Reading the configuration again. A thread reads and checks the whole of it, with the flags on
 * top; only if all is well does the loop take it over, in one turn. Whoever asks during a reading
 * waits for the next, since the file may have changed in between.
 */
#pragma once

#include "base/workers.h"
#include "daemon/flags.h"
#include "rpc/peer.h"

struct reload {
    struct operations *operations;
    struct config *config;
    const struct flags *flags;
    bool failed;             /* the last one */
    uint32_t restart_needed; /* settings that the last good one could not change */

    struct workers *worker;
    struct job job;
    struct config fresh; /* the worker's */
    bool busy, signalled;
    struct list waiting, served; /* requests for the next reading, and for this one */
};

int reload_init(struct reload *reload, struct operations *operations, struct config *config,
                const struct flags *flags, struct error *err);

/* After server_stop(). A reading that is under way is dropped. A zeroed one is fine. */
void reload_fini(struct reload *reload);

/* `call` is NULL for a signal. */
void reload_request(struct reload *reload, struct rpc_call *call);
