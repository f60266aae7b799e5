#include "sandbox/expiry.h"

#include "base/clock.h"
#include "sandbox/capture.h"
#include "sandbox/ending.h"
#include "sandbox/row.h"
#include "sandbox/sandbox.h"

#define RETRY_MS 30000

/* It may have been extended while the task waited. */
static bool has_expired(const struct task *task)
{
    uint64_t expires_ms = task->sandbox->info->expires_ms;

    return expires_ms && clock_unix_ms() >= expires_ms;
}

static void on_suspended(struct task *task, const struct error *err)
{
    struct sandbox *sandbox = task->sandbox;

    sandbox_note_problem(task, err);
    sandbox->expiry.retry_at_ms = err ? clock_unix_ms() + RETRY_MS : 0;
    if (!err && has_expired(task) && sandbox->info->state == HUTCH_STATE_SUSPENDED) {
        sandbox->info->expires_ms = 0;
        sandbox_save(sandbox);
    }
    expiry_review(sandbox);
}

bool expiry_suspends(const struct sandbox *sandbox)
{
    return sandbox->info->on_expiry == HUTCH_EXPIRY_SUSPEND ||
           sandbox->info->on_expiry == HUTCH_EXPIRY_HOLD;
}

static void on_timer(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct sandbox *sandbox = container_of(watcher, struct sandbox, expiry.timer);
    struct task *task = &sandbox->expiry.task;

    if (!expiry_suspends(sandbox) || sandbox->info->failure) {
        sandbox_destroy(sandbox, CALLER_DAEMON, "expired");
    } else if (!task_is_pending(task)) {
        *task = (struct task){&task_suspend, on_suspended,
                              CALLER_DAEMON, "expired",
                              has_expired,   .hold = sandbox->info->on_expiry == HUTCH_EXPIRY_HOLD};
        task_submit(task, sandbox);
    }
}

void expiry_review(struct sandbox *sandbox)
{
    uint64_t expires_ms = sandbox->info->expires_ms;

    sandbox_arm(sandbox, &sandbox->expiry.timer,
                expires_ms ? MAX(expires_ms, sandbox->expiry.retry_at_ms) : 0);
}

void expiry_set(struct sandbox *sandbox, uint64_t ttl_ms)
{
    sandbox->info->ttl_ms = ttl_ms;
    sandbox->info->expires_ms = ttl_ms ? clock_unix_ms() + ttl_ms : 0;
    sandbox->expiry.retry_at_ms = 0;
}

void expiry_init(struct sandbox *sandbox)
{
    ev_init(&sandbox->expiry.timer, on_timer);
}

void expiry_fini(struct sandbox *sandbox)
{
    ev_timer_stop(sandbox->host->loop, &sandbox->expiry.timer);
}
