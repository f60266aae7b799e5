#include "sandbox/task.h"

#include "base/mem.h"
#include "sandbox/sandbox.h"

#define TASKS_MAX 256

struct task *task_of(struct op *op)
{
    return sandbox_of(op)->task;
}

static void finish(struct task *task, const struct error *err)
{
    auto_free struct error *cancelled = take_ptr(task->cancelled);
    struct snapshot *snapshot = task->snapshot;

    list_remove(&task->node);
    task->done(task, err);
    snapshot_release(snapshot);
}

static void on_plan_done(struct op *op, const struct error *err)
{
    struct sandbox *sandbox = sandbox_of(op);
    struct task *task = take_ptr(sandbox->task);
    struct error why;

    sandbox->info->operation = NULL;
    if (task->kind->end)
        task->kind->end(task, err);
    sandbox_settle(sandbox);
    /* What became of the sandbox says more than the step that noticed. */
    if (err && task->scratch.state != sandbox->info->state &&
        sandbox_check_alive(sandbox, &why) < 0)
        err = &why;
    finish(task, err);
}

static void begin(struct sandbox *sandbox, struct task *task)
{
    struct plan plan = {0};
    struct error err;

    task->scratch = (struct task_scratch){.state = sandbox->info->state};
    if (sandbox->host->stopping) {
        (void)error_set(&err, HUTCH_ERR_UNAVAILABLE, "the daemon is shutting down");
        finish(task, &err);
    } else if ((!task->wanted || task->wanted(task)) && task->kind->begin(task, &plan, &err) < 0) {
        finish(task, &err);
    } else if (plan.count == 0) {
        finish(task, NULL);
    } else {
        sandbox->task = task;
        sandbox->info->operation = task->kind->name;
        plan.name = plan.name ?: task->kind->name;
        op_start(&sandbox->op, plan, on_plan_done);
    }
}

static struct task *first_cancelled(struct sandbox *sandbox)
{
    list_each (task, &sandbox->tasks, struct task, node) {
        if (task->cancelled)
            return task;
    }
    return NULL;
}

static void on_turn(struct ev_loop *loop, ev_idle *watcher, int events)
{
    struct sandbox *sandbox = container_of(watcher, struct sandbox, turn);
    struct task *task;

    while ((task = first_cancelled(sandbox)))
        finish(task, task->cancelled);
    while (!op_busy(&sandbox->op) && (task = list_first(&sandbox->tasks, struct task, node)))
        begin(sandbox, task);
}

void tasks_proceed(struct sandbox *sandbox)
{
    ev_feed_event(sandbox->host->loop, &sandbox->turn, EV_CUSTOM);
}

int tasks_check_room(struct sandbox *sandbox, struct error *err)
{
    size_t count = 0;

    list_each (task, &sandbox->tasks, struct task, node)
        count++;
    if (count < TASKS_MAX)
        return 0;
    return error_set(err, HUTCH_ERR_BUSY, "sandbox %s has %d operations waiting", sandbox->info->id,
                     TASKS_MAX);
}

void task_submit(struct task *task, struct sandbox *sandbox)
{
    task->sandbox = sandbox;
    list_append(&sandbox->tasks, &task->node);
    tasks_proceed(sandbox);
}

struct task *task_last(struct sandbox *sandbox)
{
    return list_item(&sandbox->tasks, sandbox->tasks.prev, offsetof(struct task, node));
}

void task_cancel(struct task *task, const struct error *why)
{
    if (task == task->sandbox->task) {
        op_cancel(&task->sandbox->op, why);
    } else if (!task->cancelled) {
        task->cancelled = memcpy(mem_new(struct error), why, sizeof *why);
        tasks_proceed(task->sandbox);
    }
}

void tasks_init(struct sandbox *sandbox)
{
    list_init(&sandbox->tasks);
    ev_idle_init(&sandbox->turn, on_turn);
}

void tasks_fini(struct sandbox *sandbox, const struct error *why)
{
    for (struct task *task; (task = list_first(&sandbox->tasks, struct task, node));)
        finish(task, why);
    ev_idle_stop(sandbox->host->loop, &sandbox->turn);
}
