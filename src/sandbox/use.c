#include "sandbox/use.h"

#include "base/clock.h"
#include "base/mem.h"
#include "sandbox/revive.h"
#include "sandbox/sandbox.h"

/* A call would rather be slow than fail, and room is soon made where sandboxes go to sleep. */
#define WAKE_WAIT_MS 30000
#define SURVEY_TIMEOUT_MS 5000
/* Processes that only wait use a little whenever they are frozen and thawed. */
#define CPU_NOISE_US 50000
#define CLOCK_NOISE_MS 10

/* A place in the sandbox's line of tasks, for the calls that came one after another. */
struct wake {
    struct task task;
    struct list waiting;
};

void use_touch(struct sandbox *sandbox)
{
    sandbox->row->used_ms = clock_unix_ms();
    idle_review(sandbox);
}

static void on_woken(struct task *task, const struct error *err)
{
    auto_free struct wake *wake = container_of(task, struct wake, task);

    /* A caller may well be refused. It is a problem only if there is nobody to tell. */
    if (!err || list_empty(&wake->waiting))
        sandbox_note_problem(task, err);
    for (struct use *use; (use = list_first(&wake->waiting, struct use, node));) {
        list_remove(&use->node);
        list_append(&task->sandbox->uses.open, &use->node);
        use->ready(use, err);
    }
}

/* One that is not last in line will not do: its calls would overtake the tasks behind it. */
static struct wake *last_wake(struct sandbox *sandbox, const char *reason)
{
    struct task *last = task_last(sandbox);
    struct wake *wake;

    if (last && last->done == on_woken)
        return container_of(last, struct wake, task);
    wake = mem_new(struct wake);
    wake->task = (struct task){&task_resume, on_woken,        CALLER_DAEMON,
                               reason,       .unasked = true, .wait_ms = WAKE_WAIT_MS};
    list_init(&wake->waiting);
    task_submit(&wake->task, sandbox);
    return wake;
}

void use_wake(struct sandbox *sandbox, const char *reason)
{
    last_wake(sandbox, reason);
}

int use_begin(struct use *use, struct sandbox *sandbox, struct error *err)
{
    struct uses *uses = &sandbox->uses;
    bool ready = sandbox->info->state == HUTCH_STATE_RUNNING && !task_last(sandbox);

    /* One that has failed may be about to be rolled back. */
    if (!task_last(sandbox) && sandbox_check_alive(sandbox, err) < 0)
        return -1;
    use->sandbox = sandbox;
    list_append(ready ? &uses->open : &last_wake(sandbox, "used")->waiting, &use->node);
    uses->keeping_awake += !use->service;
    uses->changed = true;
    use_touch(sandbox);
    return !ready;
}

void use_end(struct use *use)
{
    struct sandbox *sandbox = take_ptr(use->sandbox);

    if (!sandbox)
        return;
    list_remove(&use->node);
    sandbox->uses.changed = true;
    if (use->service)
        return;
    sandbox->uses.keeping_awake--;
    use_touch(sandbox);
}

static bool can_stir(const struct task *task)
{
    return task->sandbox->info->state == HUTCH_STATE_PAUSED && !task->sandbox->info->held;
}

static void on_stirred(struct task *task, const struct error *err)
{
    if (err)
        sandbox_note_problem(task, err);
}

void use_note_traffic(struct use *use, bool awaited)
{
    struct sandbox *sandbox = use->sandbox;

    if (!sandbox)
        return;
    sandbox->uses.changed = true;
    use_touch(sandbox);
    if (!awaited || task_is_pending(&sandbox->uses.stir) ||
        (sandbox->info->state == HUTCH_STATE_RUNNING && list_empty(&sandbox->tasks)))
        return;
    sandbox->uses.stir =
        (struct task){&task_resume, on_stirred, CALLER_DAEMON, "used", can_stir, .unasked = true};
    task_submit(&sandbox->uses.stir, sandbox);
}

static void on_activity(void *op, const struct error *err, const void *result)
{
    const struct agent_guest_activity_result *activity = result;
    struct sandbox *sandbox = sandbox_of(op);
    struct uses *uses = &sandbox->uses;

    if (activity) {
        uint64_t asked_ms = task_of(op)->scratch.asked_ms;
        uint64_t ran_ms = asked_ms - MIN(activity->idle_ms, asked_ms);

        sandbox->row->used_ms = MAX(sandbox->row->used_ms, ran_ms);
        uses->changed |= ran_ms > sandbox->checkpoints.taken_ms + CLOCK_NOISE_MS;
        if (!uses->cpu_us || activity->cpu_us + 1 - uses->cpu_us > CPU_NOISE_US) {
            uses->changed |= uses->cpu_us != 0;
            uses->cpu_us = activity->cpu_us + 1;
        }
    }
    op_done(op, err);
}

static void ask(struct op *op)
{
    struct error err;

    task_of(op)->scratch.asked_ms = clock_unix_ms();
    if (rpc_request(&sandbox_of(op)->machine->link.peer, &rpc_method_guest_activity, NULL,
                    on_activity, op, &task_of(op)->scratch.request, &err) < 0)
        op_done(op, &err);
}

static void forget_question(struct op *op)
{
    rpc_forget(&sandbox_of(op)->machine->link.peer, task_of(op)->scratch.request);
}

static const struct step survey_steps[] = {
    {"survey", .run = ask, .cancel = forget_question, .timeout_ms = SURVEY_TIMEOUT_MS},
};

static int begin_survey(struct task *task, struct plan *plan, struct error *err)
{
    if (task->sandbox->info->state == HUTCH_STATE_RUNNING)
        *plan = PLAN(survey_steps, "survey");
    return sandbox_check_alive(task->sandbox, err);
}

const struct task_kind task_survey = {NULL, begin_survey};

void uses_init(struct uses *uses)
{
    list_init(&uses->open);
}

void uses_fini(struct uses *uses)
{
    list_each (use, &uses->open, struct use, node) {
        list_remove(&use->node);
        use->sandbox = NULL;
    }
}
