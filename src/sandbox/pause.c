#include "sandbox/pause.h"

#include "sandbox/row.h"
#include "sandbox/sandbox.h"
#include "sandbox/usage.h"

static void stop(struct op *op)
{
    machine_pause(sandbox_of(op)->machine, op);
}

static void proceed(struct op *op)
{
    machine_proceed(sandbox_of(op)->machine, false, op);
}

void pause_restore(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    if (sandbox_has_machine(sandbox) && !sandbox->machine->why)
        machine_proceed(sandbox->machine, sandbox->info->state == HUTCH_STATE_PAUSED, op);
    else
        op_done(op, NULL);
}

/* If the row cannot be stored, the caller is told so, and the sandbox stays paused. */
static void record_pause(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    sandbox->info->held = task_of(op)->hold;
    if (sandbox->info->state == HUTCH_STATE_RUNNING) {
        /* Only the idle policy has just asked the guest whether there is more to checkpoint. */
        sandbox->uses.changed |= !task_of(op)->wanted;
        sandbox_enter(sandbox, HUTCH_STATE_PAUSED);
        sandbox_announce(task_of(op), "sandbox.paused");
        usage_note(sandbox, "paused");
    }
    sandbox_record(op);
}

static const struct step pause_steps[] = {
    {"stop", .run = stop, .undo = pause_restore},
    {"record", .run = record_pause, .commits = true},
};

static int begin_pause(struct task *task, struct plan *plan, struct error *err)
{
    const struct hutch_sandbox *info = task->sandbox->info;

    if (info->state == HUTCH_STATE_RUNNING)
        *plan = PLAN(pause_steps, "pause");
    else if (task->hold && !info->held)
        *plan = (struct plan){&pause_steps[1], 1};
    return sandbox_check_alive(task->sandbox, err);
}

const struct task_kind task_pause = {"pause", begin_pause};

/* A call that only needs the guest does not wait for the row: the next would wake it again. */
static void record_resume(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    sandbox->info->held = false;
    sandbox_enter(sandbox, HUTCH_STATE_RUNNING);
    use_touch(sandbox);
    sandbox_announce(task_of(op), "sandbox.resumed");
    usage_note(sandbox, "resumed");
    if (!task_of(op)->unasked) {
        sandbox_record(op);
        return;
    }
    sandbox_save(sandbox);
    op_done(op, NULL);
}

static const struct step resume_steps[] = {
    {"proceed", .run = proceed, .commits = true},
    {"record", .run = record_resume},
};

const struct plan pause_resume_plan = {resume_steps, ARRAY_SIZE(resume_steps), "unpause"};

static const struct step adopt_steps[] = {
    {"align", .run = pause_restore},
};

static int begin_adopt(struct task *task, struct plan *plan, struct error *err)
{
    *plan = PLAN(adopt_steps, "adopt");
    return sandbox_check_alive(task->sandbox, err);
}

const struct task_kind task_adopt = {NULL, begin_adopt};
