#include "daemon/drain.h"

#include "base/mem.h"
#include "daemon/operations.h"
#include "daemon/routes.h"
#include "sandbox/capture.h"
#include "sandbox/sandbox.h"

#define VISITS_PER_TURN 256

static void proceed_soon(struct drain *drain)
{
    if (drain->suspending)
        ev_timer_start(drain->host->loop, &drain->next);
}

static bool is_still_wanted(const struct task *task)
{
    return task->sandbox->host->draining && sandbox_has_machine(task->sandbox);
}

static void on_suspended(struct task *task, const struct error *err)
{
    struct drain_lane *lane = container_of(task, struct drain_lane, task);

    if (err && is_still_wanted(task)) {
        log_warn("cannot suspend", "sandbox", task->sandbox->info->id, "error", err->message);
        lane->drain->failures++;
    }
    free(take_ptr(lane->caller));
    proceed_soon(lane->drain);
}

static struct drain_lane *free_lane(struct drain *drain)
{
    for (size_t i = 0; i < ARRAY_SIZE(drain->lanes); i++) {
        if (!task_is_pending(&drain->lanes[i].task))
            return &drain->lanes[i];
    }
    return NULL;
}

/* An ephemeral one is some caller's work in hand, which could not be taken up again. */
static bool is_to_suspend(const struct sandbox *sandbox)
{
    return !sandbox->info->ephemeral && sandbox->info->state != HUTCH_STATE_DESTROYING &&
           (sandbox->claim.held || sandbox_has_machine(sandbox));
}

static void on_next(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct drain *drain = container_of(watcher, struct drain, next);

    for (unsigned i = 0; i < VISITS_PER_TURN; i++) {
        struct sandbox *sandbox = registry_after(&drain->host->sandboxes, drain->visited);
        struct drain_lane *lane = free_lane(drain);

        drain->suspending = sandbox != NULL;
        if (!sandbox || !lane)
            return;
        drain->visited = sandbox->row->order;
        if (!is_to_suspend(sandbox))
            continue;
        lane->drain = drain;
        lane->caller = mem_strdup(drain->caller);
        lane->task =
            (struct task){&task_suspend, on_suspended, lane->caller, "drain", is_still_wanted};
        task_submit(&lane->task, sandbox);
    }
    proceed_soon(drain);
}

static void suspend_all(struct drain *drain, const char *caller)
{
    free(drain->caller);
    drain->caller = mem_strdup(caller);
    drain->suspending = true;
    drain->visited = drain->failures = 0;
    proceed_soon(drain);
}

void drain_init(struct drain *drain, struct host *host)
{
    *drain = (struct drain){host};
    ev_timer_init(&drain->next, on_next, 0, 0);
}

void drain_stop(struct drain *drain)
{
    drain->suspending = false;
    drain->failures = 0;
    ev_timer_stop(drain->host->loop, &drain->next);
}

void drain_fini(struct drain *drain)
{
    free(drain->caller);
}

struct hutch_drain drain_report(const struct drain *drain)
{
    const struct host *host = drain->host;
    const uint32_t *in_state = host->sandboxes.in_state;
    struct hutch_drain report = {
        .draining = host->draining,
        .remaining = in_state[HUTCH_STATE_CREATING] + in_state[HUTCH_STATE_RUNNING] +
                     in_state[HUTCH_STATE_PAUSED] + in_state[HUTCH_STATE_DESTROYING],
        .suspending = drain->suspending,
        .suspends_failed = drain->failures,
    };

    for (size_t i = 0; i < ARRAY_SIZE(drain->lanes); i++)
        report.suspending |= task_is_pending(&drain->lanes[i].task);
    /* One that is waking is still `suspended`, but has been admitted. */
    report.remaining = MAX(report.remaining, host->capacity.budgets[RESOURCE_MACHINES].used);
    report.drained =
        host->draining && report.remaining == 0 && !report.suspending && pools_idle(&host->pools);
    return report;
}

void daemon_daemon_drain(struct rpc_call *call, const struct hutch_daemon_drain_params *params)
{
    struct drain *drain = &operations_of(call)->drain;
    struct actor actor = client_of(call)->actor;
    struct host *host = drain->host;
    struct hutch_drain report;

    if (params->cancel && params->suspend) {
        rpc_refuse(call, HUTCH_ERR_INVALID_ARGUMENT, "give cancel or suspend, not both");
        return;
    }
    if (host->draining == params->cancel) {
        events_emit(&host->events, params->cancel ? "daemon.drain_cancelled" : "daemon.draining",
                    actor, NULL, NULL);
        drain_stop(drain);
        host_drain(host, !params->cancel);
        operations_review(operations_of(call));
    }
    if (params->suspend)
        suspend_all(drain, actor.caller);
    report = drain_report(drain);
    rpc_reply(call, &report);
}
