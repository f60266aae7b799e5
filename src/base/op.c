#include "base/op.h"

#include "base/clock.h"
#include "base/faults.h"
#include "base/log.h"

#include <assert.h>

#define STALL_POLL_S 0.001

/* `at` counts the steps that have begun and are not yet undone. */
static const struct step *current(const struct op *op)
{
    return &op->plan.steps[op->undoing ? op->at : op->at - 1];
}

static void advance_soon(struct op *op)
{
    op->state = OP_BETWEEN;
    ev_timer_stop(op->engine->loop, &op->timer);
    ev_feed_event(op->engine->loop, &op->timer, EV_CUSTOM);
}

static void stall(struct op *op)
{
    op->state = OP_STALLED;
    ev_timer_stop(op->engine->loop, &op->timer);
    ev_timer_set(&op->timer, STALL_POLL_S, 0);
    ev_timer_start(op->engine->loop, &op->timer);
}

static void fail(struct op *op, const struct error *err)
{
    if (op->failed)
        return;
    op->failed = true;
    op->err = *err;
    op->failed_step = op->plan.steps[op->at ? op->at - 1 : 0].name;
}

static int run_job(struct job *job, struct error *err)
{
    struct op *op = container_of(job, struct op, job);

    return (op->undoing ? current(op)->undo_work : current(op)->work)(op, err);
}

static void on_job_done(struct job *job, const struct error *err)
{
    op_done(container_of(job, struct op, job), err);
}

static void begin(struct op *op, void (*run)(struct op *op))
{
    op->step_began_us = clock_steady_us();
    op->state = run ? OP_RUNNING : OP_WORKING;
    if (run)
        run(op);
    else if (op->undoing && op->engine->undoers)
        workers_submit(op->engine->undoers, &op->job);
    else
        workers_submit(op->engine->workers, &op->job);
}

static void finish(struct op *op)
{
    struct error err = op->err;

    op->state = OP_IDLE;
    op->done(op, op->failed ? &err : NULL);
}

static void advance(struct op *op)
{
    op->undoing |= op->failed;
    if (!op->undoing && op->at < op->plan.count) {
        const struct step *step = &op->plan.steps[op->at++];

        op->committed |= step->commits;
        if (step->timeout_ms) {
            ev_timer_set(&op->timer, engine_seconds(op->engine, step->timeout_ms), 0);
            ev_timer_start(op->engine->loop, &op->timer);
        }
        begin(op, step->run);
        return;
    }
    while (op->undoing && op->at > 0) {
        const struct step *step = &op->plan.steps[--op->at];

        if (step->undo || step->undo_work) {
            begin(op, step->undo);
            return;
        }
    }
    finish(op);
}

static void on_timer(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct op *op = container_of(watcher, struct op, timer);
    struct error err;

    if (op->state == OP_STALLED && faults_are_stalling()) {
        stall(op);
        return;
    }
    if (op->state == OP_BETWEEN || op->state == OP_STALLED) {
        advance(op);
        return;
    }
    (void)error_set(&err, HUTCH_ERR_TIMEOUT, "no result within %g s",
                    engine_seconds(op->engine, current(op)->timeout_ms));
    op_cancel(op, &err);
}

void op_init(struct op *op, const struct engine *engine, const char *subject)
{
    *op = (struct op){
        .engine = engine,
        .subject = subject,
        .job = {.run = run_job, .done = on_job_done},
    };
    ev_init(&op->timer, on_timer);
}

void op_start(struct op *op, struct plan plan, op_done_fn *done)
{
    assert(!op_busy(op));
    op->plan = plan;
    op->done = done;
    op->at = 0;
    op->undoing = op->failed = op->committed = false;
    advance_soon(op);
}

void op_undo(struct op *op, struct plan plan, op_done_fn *done)
{
    op_start(op, plan, done);
    op->at = plan.count;
    op->undoing = true;
}

static void note_time(const struct op *op)
{
    const struct plan *plan = &op->plan;
    uint64_t us = clock_steady_us() - op->step_began_us;
    bool renamed = op->undoing && plan->undo_name;

    log_debug(op->undoing ? "step undone" : "step done", "of", op->subject, "step",
              current(op)->name, "us", log_number(us));
    if (op->engine->timings && plan->name)
        timings_add(op->engine->timings, renamed ? plan->undo_name : plan->name,
                    op->undoing && !renamed ? ".undo" : "", current(op)->name, us * 1000);
}

void op_done(struct op *op, const struct error *err)
{
    static const struct error injected = {HUTCH_ERR_INTERNAL, 0, "a fault was injected"};
    enum fault fault = faults_strike(current(op)->name, !op->undoing && !op->committed);

    assert(op->state == OP_RUNNING || op->state == OP_WORKING);
    err = fault == FAULT_FAIL ? &injected : err;
    note_time(op);
    if (err && op->undoing)
        log_warn("cannot undo", "of", op->subject, "step", current(op)->name, "error",
                 err->message);
    else if (err)
        fail(op, err);
    (fault == FAULT_STALL ? stall : advance_soon)(op);
}

void op_cancel(struct op *op, const struct error *why)
{
    if (!op_busy(op) || op->undoing || op->failed || op->committed)
        return;
    fail(op, why);
    if (op->state == OP_RUNNING && current(op)->cancel) {
        current(op)->cancel(op);
        advance_soon(op);
    }
}
