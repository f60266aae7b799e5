#include "sandbox/sandbox.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/value.h"
#include "sandbox/ending.h"
#include "sandbox/lineage.h"
#include "sandbox/row.h"
#include "sandbox/usage.h"

#include <assert.h>

#define STATE(name) (1U << HUTCH_STATE_##name)
#define ALIVE (STATE(RUNNING) | STATE(PAUSED) | STATE(SUSPENDED))

static const unsigned next_states[] = {
    [HUTCH_STATE_CREATING] = STATE(RUNNING) | STATE(DESTROYING),
    [HUTCH_STATE_RUNNING] = ALIVE | STATE(FAILED) | STATE(DESTROYING),
    [HUTCH_STATE_PAUSED] = STATE(RUNNING) | STATE(SUSPENDED) | STATE(FAILED) | STATE(DESTROYING),
    /* Back to `paused` only if its suspension cannot be stored. */
    [HUTCH_STATE_SUSPENDED] = STATE(RUNNING) | STATE(PAUSED) | STATE(FAILED) | STATE(DESTROYING),
    [HUTCH_STATE_FAILED] = STATE(RUNNING) | STATE(DESTROYING),
};

void sandbox_enter(struct sandbox *sandbox, enum hutch_state state)
{
    if (sandbox->info->state == HUTCH_STATE_DESTROYING)
        return;
    assert(next_states[sandbox->info->state] & 1U << state);
    sandbox->host->sandboxes.in_state[sandbox->info->state]--;
    sandbox->host->sandboxes.in_state[state]++;
    sandbox->info->state = state;
}

void sandbox_review(struct sandbox *sandbox)
{
    expiry_review(sandbox);
    idle_review(sandbox);
    checkpoints_review(sandbox);
}

void sandbox_settle(struct sandbox *sandbox)
{
    if (sandbox_has_machine(sandbox) && sandbox->machine->why)
        ending_fail(sandbox, sandbox->machine->why);
    ending_proceed(sandbox);
    sandbox_review(sandbox);
    if (!list_empty(&sandbox->tasks))
        tasks_proceed(sandbox);
}

int sandbox_update(struct sandbox *sandbox, const char *caller,
                   const struct hutch_sandbox_update_params *params, struct error *err)
{
    struct hutch_sandbox *info = sandbox->info;

    if (params->ttl_ms && params->no_ttl)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "give ttl_ms or no_ttl, not both");
    if (sandbox_check_alive(sandbox, err) < 0 || idle_check(params->idle, err) < 0)
        return -1;
    if (params->ttl_ms || params->no_ttl)
        expiry_set(sandbox, params->ttl_ms);
    info->on_expiry = params->on_expiry ?: info->on_expiry;
    if (params->idle) {
        idle_set(sandbox, params->idle);
        use_touch(sandbox);
    }
    if (params->checkpoints.items)
        checkpoints_set(sandbox, params->checkpoints.items, params->checkpoints.count);

    events_emit(&sandbox->host->events, "sandbox.updated", sandbox_actor(sandbox, caller), info->id,
                "expires_ms", info->expires_ms ? log_number(info->expires_ms) : NULL);
    sandbox_review(sandbox);
    sandbox_save(sandbox);
    return 0;
}

/* Life cycle. */

struct sandbox *sandbox_new(struct host *host, struct stored_sandbox_row *row,
                            struct policy *policy)
{
    struct sandbox *sandbox = mem_new(struct sandbox);

    sandbox->host = host;
    sandbox->row = row;
    sandbox->policy = policy;
    sandbox->info = (struct hutch_sandbox *)row->sandbox;
    sandbox->claim.tenant = sandbox->info->tenant;
    holding_set(&sandbox->holding, &host->tenants, sandbox->info->tenant,
                SANDBOX_AMOUNTS(sandbox->info));
    grants_apply(sandbox, row->grants ?: &(struct stored_grant_list){0});
    list_init(&sandbox->started);
    list_init(&sandbox->gone);
    op_init(&sandbox->op, &host->engine, sandbox->info->id);
    tasks_init(sandbox);
    uses_init(&sandbox->uses);
    idle_init(sandbox);
    checkpoints_init(sandbox);
    expiry_init(sandbox);
    registry_add(&host->sandboxes, sandbox);
    host->sandboxes.in_state[sandbox->info->state]++;
    return sandbox;
}

static void drop_machine(struct sandbox *sandbox, const struct error *why)
{
    network_stop(sandbox);
    sandbox->on_record = NULL;
    machine_free(take_ptr(sandbox->machine), why);
}

void sandbox_drop_machine(struct sandbox *sandbox)
{
    drop_machine(sandbox, ending_why(sandbox));
}

void sandbox_answer(struct sandbox *sandbox, struct list *waiters, const struct error *err)
{
    for (struct sandbox_waiter *waiter;
         (waiter = list_first(waiters, struct sandbox_waiter, node));) {
        list_remove(&waiter->node);
        waiter->done(waiter, sandbox, err);
    }
}

void sandbox_free(struct sandbox *sandbox, const struct error *why)
{
    registry_remove(&sandbox->host->sandboxes, sandbox);
    list_remove(&sandbox->owner_node);
    holding_clear(&sandbox->holding);
    holding_clear(&sandbox->claim.holding);
    tasks_fini(sandbox, why);
    usage_stop(sandbox);
    drop_machine(sandbox, why);
    uses_fini(&sandbox->uses);
    idle_fini(sandbox);
    checkpoints_fini(sandbox);
    expiry_fini(sandbox);
    snapshot_release(take_ptr(sandbox->resting));
    if (sandbox->info->state == HUTCH_STATE_CREATING ||
        sandbox->info->state == HUTCH_STATE_DESTROYING)
        lineage_bury(sandbox->host, sandbox->info);
    sandbox_answer(sandbox, &sandbox->gone, NULL);

    sandbox->host->sandboxes.in_state[sandbox->info->state]--;
    ending_forget(sandbox);
    policy_free(sandbox->policy);
    rpc_value_free(sandbox->grants);
    rpc_value_free(sandbox->defaults);
    rpc_value_free(sandbox->row);
    free(sandbox->problem);
    free(sandbox);
}

/* For tasks. */

void sandbox_assign(struct sandbox *sandbox, struct op *op)
{
    const struct stored_defaults *defaults = sandbox->defaults;
    struct agent_guest_setup_params setup = {
        .hostname = sandbox->info->id,
        .env = defaults->env,
        .user = defaults->user,
        .cwd = defaults->cwd,
    };

    machine_assign(sandbox->machine, &setup, op);
}

void sandbox_run(struct sandbox *sandbox)
{
    struct hutch_sandbox *info = sandbox->info;

    sandbox_enter(sandbox, HUTCH_STATE_RUNNING);
    sandbox->reviving = info->held = false;
    sandbox->on_record = sandbox->machine;
    info->backend = sandbox->host->vmm.name;
    info->isolation = sandbox->host->vmm.isolation;
    sandbox->row->used_ms = sandbox->checkpoints.taken_ms = sandbox->checkpoints.tried_ms =
        clock_unix_ms();
    sandbox->uses.cpu_us = 0;
}

void sandbox_set_parent(struct sandbox *sandbox, const char *snapshot)
{
    sandbox->info->parent = id_keep(sandbox->parent, snapshot);
}

void sandbox_announce(const struct task *task, const char *kind)
{
    const struct sandbox *sandbox = task->sandbox;

    events_emit(&sandbox->host->events, kind, sandbox_actor(sandbox, task->caller),
                sandbox->info->id, "reason", task->reason, "snapshot",
                task->snapshot ? task->snapshot->info->id : NULL, "machine",
                sandbox->machine ? sandbox->machine->vmm.id : NULL);
}

void sandbox_note_problem(const struct task *task, const struct error *err)
{
    struct sandbox *sandbox = task->sandbox;
    char *problem = err ? mem_printf("%s: %s", task->kind->name, err->message) : NULL;

    if (problem)
        text_repair(problem);
    if (problem && !text_equal(problem, sandbox->problem) && !sandbox->ending)
        events_emit(&sandbox->host->events, "sandbox.problem",
                    sandbox_actor(sandbox, CALLER_DAEMON), sandbox->info->id, "operation",
                    task->kind->name, "reason", task->reason, "cause", err->message);
    free(sandbox->problem);
    sandbox->info->problem = sandbox->problem = problem;
}

void sandbox_arm(struct sandbox *sandbox, ev_timer *timer, uint64_t at_ms)
{
    struct ev_loop *loop = sandbox->host->loop;

    ev_timer_stop(loop, timer);
    if (!at_ms)
        return;
    ev_timer_set(timer, (double)(at_ms + 1) / 1e3 - ev_now(loop), 0);
    ev_timer_start(loop, timer);
}

/* Questions. */

bool sandbox_has_machine(const struct sandbox *sandbox)
{
    return (STATE(RUNNING) | STATE(PAUSED)) & 1U << sandbox->info->state;
}

int sandbox_check_alive(const struct sandbox *sandbox, struct error *err)
{
    const struct hutch_sandbox *info = sandbox->info;

    switch (info->state) {
    case HUTCH_STATE_CREATING:
        return error_set(err, HUTCH_ERR_INVALID_STATE, "sandbox %s is still being created",
                         info->id);
    case HUTCH_STATE_FAILED:
        return error_set(err, HUTCH_ERR_SANDBOX_FAILED, "sandbox %s has failed: %s", info->id,
                         info->failure->message);
    case HUTCH_STATE_DESTROYING:
        *err = *ending_why(sandbox);
        return -1;
    default:
        return 0;
    }
}

struct hutch_logs sandbox_logs(struct sandbox *sandbox)
{
    const struct hutch_sandbox *info = sandbox->info;
    const struct hutch_logs *kept =
        sandbox->template_use.logs
            ?: postmortems_find(&sandbox->host->postmortems, info->tenant, info->id);
    struct hutch_logs logs = {0};

    if (sandbox->machine)
        logs = machine_logs(sandbox->machine);
    else if (kept)
        logs = *kept;
    logs.sandbox = info->id;
    logs.failure = info->failure;
    return logs;
}
