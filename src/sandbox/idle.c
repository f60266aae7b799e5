/*
 * The daemon sees calls, but only the guest knows of commands that outlive theirs. So when a time
 * has passed, the guest is asked before anything is done; and since a call may come at any moment,
 * the task that follows looks once more when its turn comes.
 */
#include "sandbox/idle.h"

#include "base/clock.h"
#include "sandbox/capture.h"
#include "sandbox/ending.h"
#include "sandbox/pause.h"
#include "sandbox/sandbox.h"

#define RETRY_MS 30000
/* How often a guest that is busy is asked again, however short its times are. */
#define SURVEY_EVERY_MS 250

int idle_check(const struct hutch_idle *policy, struct error *err)
{
    uint64_t latest_ms = policy ? MAX(policy->pause_ms, policy->suspend_ms) : 0;

    if (policy && ((policy->suspend_ms && policy->suspend_ms < latest_ms) ||
                   (policy->delete_ms && policy->delete_ms < latest_ms)))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "idle: the times all count from the last use, so they must go in the "
                         "order pause, suspend, delete");
    return 0;
}

/* How long it must be idle for the next thing to happen to it, or 0 if nothing will. */
static uint64_t next_after_ms(const struct sandbox *sandbox)
{
    const struct hutch_idle *policy = &sandbox->idle.policy;

    switch (sandbox->uses.keeping_awake ? HUTCH_STATE_UNKNOWN : sandbox->info->state) {
    case HUTCH_STATE_RUNNING:
        return policy->pause_ms ?: policy->suspend_ms ?: policy->delete_ms;
    case HUTCH_STATE_PAUSED:
        return policy->suspend_ms ?: policy->delete_ms;
    case HUTCH_STATE_SUSPENDED:
        return policy->delete_ms;
    default:
        return 0;
    }
}

static bool has_passed(const struct sandbox *sandbox, uint64_t after_ms)
{
    return after_ms && !sandbox->uses.keeping_awake &&
           sandbox->idle.asked_ms >= sandbox->row->used_ms + after_ms;
}

static bool is_due(const struct task *task)
{
    return has_passed(task->sandbox, next_after_ms(task->sandbox));
}

static void on_put_to_sleep(struct task *task, const struct error *err)
{
    sandbox_note_problem(task, err);
    task->sandbox->idle.retry_at_ms = err ? clock_unix_ms() + RETRY_MS : 0;
    idle_review(task->sandbox);
}

static void on_surveyed(struct task *task, const struct error *err)
{
    struct sandbox *sandbox = task->sandbox;
    const struct hutch_idle *policy = &sandbox->idle.policy;

    /* A guest that is too busy to answer is not idle. */
    if (err || !is_due(task)) {
        sandbox->idle.retry_at_ms = clock_unix_ms() + SURVEY_EVERY_MS;
        idle_review(sandbox);
    } else if (has_passed(sandbox, policy->delete_ms)) {
        sandbox_destroy(sandbox, CALLER_DAEMON, "idle");
    } else {
        *task = (struct task){has_passed(sandbox, policy->suspend_ms) ? &task_suspend : &task_pause,
                              on_put_to_sleep, CALLER_DAEMON, "idle", is_due};
        task_submit(task, sandbox);
    }
}

static void on_timer(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct sandbox *sandbox = container_of(watcher, struct sandbox, idle.timer);

    sandbox->idle.asked_ms = clock_unix_ms();
    sandbox->idle.task = (struct task){&task_survey, on_surveyed};
    task_submit(&sandbox->idle.task, sandbox);
}

void idle_review(struct sandbox *sandbox)
{
    struct idle *idle = &sandbox->idle;
    uint64_t after_ms = task_is_pending(&idle->task) ? 0 : next_after_ms(sandbox);

    sandbox_arm(sandbox, &idle->timer,
                after_ms ? MAX(sandbox->row->used_ms + after_ms, idle->retry_at_ms) : 0);
}

void idle_set(struct sandbox *sandbox, const struct hutch_idle *policy)
{
    struct hutch_idle *kept = &sandbox->idle.policy;

    *kept = policy ? *policy : (struct hutch_idle){0};
    sandbox->info->idle = kept->pause_ms || kept->suspend_ms || kept->delete_ms ? kept : NULL;
}

void idle_init(struct sandbox *sandbox)
{
    ev_init(&sandbox->idle.timer, on_timer);
    idle_set(sandbox, sandbox->info->idle);
}

void idle_fini(struct sandbox *sandbox)
{
    ev_timer_stop(sandbox->host->loop, &sandbox->idle.timer);
}
