/*
 * A long operation is a table of steps, and this engine runs it.
 *
 * A step either blocks on a worker (`work`) or starts something on the loop (`run`) and calls
 * op_done() when that ends. If a step fails, times out or is cancelled, it and every step before it
 * are undone, last first. An undo must cope with its step having done all, part or none of its
 * work; so op_undo() can use the same table to destroy what an operation made, or what a crash left
 * of it.
 *
 * The engine only ever advances from the loop, so no step, and no `done` callback, runs inside
 * op_start(), op_done() or op_cancel().
 */
#pragma once

#include "base/timings.h"
#include "base/workers.h"

#include <stdint.h>

struct op;

struct step {
    const char *name;

    /* One of: */
    int (*work)(struct op *op, struct error *err);
    void (*run)(struct op *op);

    /* Stops what `run` started, so that it no longer calls op_done(). */
    void (*cancel)(struct op *op);
    /* For `run`. Scaled by the engine's `time_scale`. */
    unsigned timeout_ms;

    /* From here on, the operation cannot be cancelled. */
    bool commits;

    /* At most one of these. An undo that fails is logged, and the rest go on. */
    int (*undo_work)(struct op *op, struct error *err);
    void (*undo)(struct op *op); /* calls op_done() */
};

struct plan {
    const struct step *steps;
    size_t count;
    /* Literals, under which its steps are timed. Without the second, undoing is NAME.undo. */
    const char *name, *undo_name;
};

#define PLAN(steps, ...) ((struct plan){steps, ARRAY_SIZE(steps), __VA_ARGS__})

struct engine {
    struct ev_loop *loop;
    struct workers *workers;
    struct workers *undoers; /* if set, slow teardowns queue here and hold up nothing else */
    double time_scale;       /* stretches every deadline, for very slow hosts */
    struct timings *timings; /* if set, it gets the time of each step of a plan that has a name */
};

/* `err` is NULL for success. The callback may free the op, or start it again. */
typedef void op_done_fn(struct op *op, const struct error *err);

/* Embed it in the thing operated on; steps find that with container_of(). */
struct op {
    const struct engine *engine;
    const char *subject;     /* for logs */
    const char *failed_step; /* after a failure, the step that it came in */

    struct plan plan;
    op_done_fn *done;
    size_t at;
    enum { OP_IDLE, OP_BETWEEN, OP_STALLED, OP_RUNNING, OP_WORKING } state;
    bool undoing, failed, committed;
    uint64_t step_began_us;
    struct error err;
    ev_timer timer;
    struct job job;
};

void op_init(struct op *op, const struct engine *engine, const char *subject);
void op_start(struct op *op, struct plan plan, op_done_fn *done);

/* Undoes the whole plan. It cannot be cancelled, and `done` always sees success. */
void op_undo(struct op *op, struct plan plan, op_done_fn *done);

/* Ends the current `run` or `undo`. */
void op_done(struct op *op, const struct error *err);

/*
 * Makes the operation fail with `why`. A step that has no `cancel` is waited for. Does nothing to
 * an operation that is idle, has already failed, or has come to a step that commits.
 */
void op_cancel(struct op *op, const struct error *why);

static inline bool op_busy(const struct op *op)
{
    return op->state != OP_IDLE;
}

static inline double engine_seconds(const struct engine *engine, uint64_t ms)
{
    return (double)ms / 1e3 * engine->time_scale;
}
