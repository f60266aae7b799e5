/*
 * Threads for everything that can block. The loop submits a job; a worker calls `run`; the loop
 * then calls `done`, exactly once and never inside workers_submit(). In between, the job and
 * whatever `run` touches belong to the worker. Jobs start in order of `due_us`, and then of
 * submission, so a pool of one thread is a serial queue.
 */
#pragma once

#include "base/error.h"
#include "base/list.h"

#include <ev.h>
#include <stdint.h>

struct job {
    int (*run)(struct job *job, struct error *err);
    void (*done)(struct job *job, const struct error *err); /* NULL for success; may free the job */
    uint64_t due_us; /* may be 0; it orders the queue, and delays nothing */

    struct list node;
    int result;
    struct error err;
};

struct workers *workers_new(struct ev_loop *loop, const char *name, unsigned count,
                            struct error *err);

/* Finishes every job, including those that `done` submits, before it returns. */
void workers_free(struct workers *workers);

void workers_submit(struct workers *workers, struct job *job);
