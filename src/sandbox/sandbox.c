#include "sandbox/sandbox.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/encode.h"
#include "rpc/value.h"
#include "sandbox/create.h"
#include "sandbox/request.h"
#include "sandbox/usage.h"

#include <assert.h>

#define STATE(name) (1U << HUTCH_STATE_##name)

/* Why a sandbox is on its way out. */
struct ending {
    struct error why; /* for calls that were under way */
    struct error cause;
    struct hutch_failure failure;
    char *caller;
    const char *reason; /* set if it was asked to go */
};

static const unsigned next_states[] = {
    [HUTCH_STATE_CREATING] = STATE(RUNNING) | STATE(DESTROYING),
    [HUTCH_STATE_RUNNING] = STATE(FAILED) | STATE(DESTROYING),
    [HUTCH_STATE_FAILED] = STATE(DESTROYING),
    [HUTCH_STATE_DESTROYING] = 0,
};

static void enter(struct sandbox *sandbox, enum hutch_state state)
{
    assert(next_states[sandbox->info->state] & 1U << state);
    sandbox->info->state = state;
}

static struct actor acting(const struct sandbox *sandbox, const char *caller)
{
    return (struct actor){sandbox->info->tenant, caller};
}

static struct ending *ending_of(struct sandbox *sandbox)
{
    if (!sandbox->ending)
        sandbox->ending = mem_new(struct ending);
    return sandbox->ending;
}

const struct error *sandbox_why(const struct sandbox *sandbox)
{
    return sandbox->ending ? &sandbox->ending->why : &sandbox->op.err;
}

void sandbox_save(struct sandbox *sandbox)
{
    struct stored_sandbox_row row = *sandbox->row;
    struct hutch_sandbox info = *sandbox->info;
    auto_buf struct buf scratch = {0};

    network_record(sandbox, &row, &scratch);
    info.state = info.failure ? HUTCH_STATE_FAILED : HUTCH_STATE_RUNNING;
    row.sandbox = &info;
    store_put(sandbox->host->store, STORE_SANDBOXES, info.id, acting(sandbox, info.caller), &row);
}

static void wake(struct sandbox *sandbox, struct list *waiters, const struct error *err)
{
    for (struct sandbox_waiter *waiter;
         (waiter = list_first(waiters, struct sandbox_waiter, node));) {
        list_remove(&waiter->node);
        waiter->done(waiter, sandbox, err);
    }
}

static void drop_machine(struct sandbox *sandbox)
{
    network_stop(sandbox);
    sandbox->row->machine = NULL;
    machine_free(take_ptr(sandbox->machine), sandbox_why(sandbox));
}

static void sandbox_free(struct sandbox *sandbox)
{
    registry_remove(&sandbox->host->sandboxes, sandbox);
    list_remove(&sandbox->owner_node);
    ev_timer_stop(sandbox->host->loop, &sandbox->expiry);
    usage_stop(sandbox);
    drop_machine(sandbox);
    wake(sandbox, &sandbox->gone, NULL);
    if (sandbox->ending)
        free(sandbox->ending->caller);
    free(sandbox->ending);
    policy_free(sandbox->policy);
    rpc_value_free(sandbox->grants);
    rpc_value_free(sandbox->row);
    free(sandbox);
}

/* Expiry. */

static void on_expiry(struct ev_loop *loop, ev_timer *watcher, int events)
{
    sandbox_destroy(container_of(watcher, struct sandbox, expiry), CALLER_DAEMON, "expired");
}

static void arm_expiry(struct sandbox *sandbox)
{
    struct ev_loop *loop = sandbox->host->loop;

    ev_timer_stop(loop, &sandbox->expiry);
    if (!sandbox->info->expires_ms)
        return;
    ev_timer_set(&sandbox->expiry, (double)sandbox->info->expires_ms / 1e3 - ev_now(loop), 0);
    ev_timer_start(loop, &sandbox->expiry);
}

/* Destruction. */

static void on_destroyed(struct op *op, const struct error *err)
{
    struct sandbox *sandbox = sandbox_of(op);

    events_emit(&sandbox->host->events, "sandbox.destroyed",
                acting(sandbox, sandbox->ending->caller), sandbox->info->id, "reason",
                sandbox->ending->reason);
    sandbox_free(sandbox);
}

void sandbox_destroy(struct sandbox *sandbox, const char *caller, const char *reason)
{
    struct ending *ending = ending_of(sandbox);

    if (sandbox->info->state == HUTCH_STATE_DESTROYING)
        return;
    enter(sandbox, HUTCH_STATE_DESTROYING);
    ending->caller = mem_strdup(caller);
    ending->reason = reason;
    (void)error_set(&ending->why, HUTCH_ERR_DESTROYED, "sandbox %s was destroyed (%s)",
                    sandbox->info->id, reason);
    registry_drop_key(&sandbox->host->sandboxes, sandbox);
    list_remove(&sandbox->owner_node);

    /* Whichever operation is running looks at the state when it ends. */
    if (op_busy(&sandbox->op))
        op_cancel(&sandbox->op, &ending->why);
    else
        op_undo(&sandbox->op, create_plan(), on_destroyed);
}

void sandbox_stop(struct sandbox *sandbox, bool keep)
{
    if (!keep || sandbox->info->ephemeral || op_busy(&sandbox->op)) {
        bool creating = sandbox->info->state == HUTCH_STATE_CREATING;

        sandbox_destroy(sandbox, CALLER_DAEMON, "shutdown");
        if (creating)
            sandbox->ending->why.code = HUTCH_ERR_UNAVAILABLE;
        return;
    }
    if (sandbox->egress && ev_is_active(&sandbox->egress->pins_settled))
        sandbox_save(sandbox);
    if (sandbox->machine)
        log_info("sandbox left running for the next daemon", "sandbox", sandbox->info->id);
    (void)error_set(&ending_of(sandbox)->why, HUTCH_ERR_UNAVAILABLE,
                    "the daemon is shutting down; sandbox %s runs on", sandbox->info->id);
    sandbox_free(sandbox);
}

/* Failure. */

static void note_failure(struct sandbox *sandbox, const char *step, const struct error *cause)
{
    struct ending *ending = ending_of(sandbox);

    ending->cause = *cause;
    text_repair(ending->cause.message);
    ending->failure = (struct hutch_failure){clock_unix_ms(), step, ending->cause.message};
    sandbox->info->failure = &ending->failure;
    events_emit(&sandbox->host->events, "sandbox.failed", acting(sandbox, CALLER_DAEMON),
                sandbox->info->id, "name", sandbox->info->name, "cause", ending->failure.message,
                "step", step);
}

static void write_postmortem(struct sandbox *sandbox)
{
    struct hutch_logs logs = sandbox_logs(sandbox);

    postmortems_add(&sandbox->host->postmortems, sandbox->info, &logs);
}

static void on_buried(struct op *op, const struct error *err)
{
    struct sandbox *sandbox = sandbox_of(op);

    write_postmortem(sandbox);
    drop_machine(sandbox);
    if (sandbox->info->state == HUTCH_STATE_DESTROYING)
        op_undo(op, create_plan(), on_destroyed);
    else
        sandbox_save(sandbox);
}

void sandbox_on_machine_failure(void *owner, const struct error *err)
{
    struct sandbox *sandbox = owner;
    struct hutch_sandbox *info = sandbox->info;
    uint64_t kept_until_ms = clock_unix_ms() + sandbox->host->settings->keep_failed_ms;

    if (info->state != HUTCH_STATE_RUNNING) {
        op_cancel(&sandbox->op, err);
        return;
    }
    enter(sandbox, HUTCH_STATE_FAILED);
    note_failure(sandbox, NULL, err);
    sandbox_check_running(sandbox, &sandbox->ending->why);
    info->expires_ms = MIN(info->expires_ms ?: UINT64_MAX, kept_until_ms);
    arm_expiry(sandbox);
    op_undo(&sandbox->op, create_plan_of_machine(), on_buried);
}

/* Creation. */

static bool is_refusal(const struct sandbox *sandbox)
{
    return !sandbox->machine && !sandbox->template_use.entry;
}

static void report_failed_start(struct sandbox *sandbox, const struct error *cause,
                                struct error *err)
{
    const struct hutch_logs *build = sandbox->template_use.logs;
    const char *step = build              ? build->failure->step
                       : sandbox->machine ? sandbox->machine->failed_step
                                          : NULL;
    bool hosts_fault = cause->code == HUTCH_ERR_NO_SPACE || cause->code == HUTCH_ERR_BUSY;

    step = step ?: sandbox->op.failed_step;
    note_failure(sandbox, step, cause);
    write_postmortem(sandbox);
    (void)error_set(err, hosts_fault ? cause->code : HUTCH_ERR_SANDBOX_FAILED,
                    "sandbox %s did not start (see 'hutch logs %s'): step '%s': %s",
                    sandbox->info->id, sandbox->info->id, step, cause->message);
}

static void on_created(struct op *op, const struct error *cause)
{
    struct sandbox *sandbox = sandbox_of(op);
    struct hutch_sandbox *info = sandbox->info;
    bool cancelled = info->state == HUTCH_STATE_DESTROYING;
    struct error err = cancelled ? sandbox->ending->why : op->err;

    if (cause && !cancelled && info->source == HUTCH_SOURCE_POOL && sandbox->machine->failed_step) {
        log_warn("pooled machine failed", "machine", sandbox->machine->vmm.id, "error",
                 cause->message);
        drop_machine(sandbox);
        image_free(take_ptr(sandbox->image));
        info->source = HUTCH_SOURCE_RESTORE; /* which keeps it away from the pool */
        op_start(op, create_plan(), on_created);
        return;
    }
    if (cause && !cancelled && !is_refusal(sandbox))
        report_failed_start(sandbox, cause, &err);
    template_release(&sandbox->template_use, cancelled ? NULL : cause);
    sandbox->host->sandboxes.creating_weight -= request_weight(sandbox->params);
    rpc_value_free(take_ptr(sandbox->params));
    image_free(take_ptr(sandbox->image));
    if (cause) {
        wake(sandbox, &sandbox->started, &err);
        sandbox_free(sandbox);
        return;
    }

    enter(sandbox, HUTCH_STATE_RUNNING);
    arm_expiry(sandbox);
    events_emit(&sandbox->host->events, "sandbox.created", acting(sandbox, info->caller), info->id,
                "name", info->name, "image", info->image, "source",
                rpc_enum_name(&rpc_enum_source, info->source), "machine", sandbox->row->machine,
                "start_us", log_number(info->start_us));
    if (sandbox->policy->count > 0)
        network_announce(sandbox, info->caller);
    if (sandbox->grants->all.count > 0)
        grants_announce(sandbox, info->caller);
    usage_start(sandbox);
    wake(sandbox, &sandbox->started, NULL);
}

static struct sandbox *sandbox_new(struct host *host, struct stored_sandbox_row *row,
                                   struct policy *policy)
{
    struct sandbox *sandbox = mem_new(struct sandbox);

    sandbox->host = host;
    sandbox->row = row;
    sandbox->policy = policy;
    sandbox->info = (struct hutch_sandbox *)row->sandbox;
    grants_apply(sandbox, row->grants ?: &(struct stored_grant_list){0});
    list_init(&sandbox->started);
    list_init(&sandbox->gone);
    op_init(&sandbox->op, &host->engine, sandbox->info->id);
    ev_init(&sandbox->expiry, on_expiry);
    registry_add(&host->sandboxes, sandbox);
    return sandbox;
}

struct sandbox *sandbox_load(struct host *host, struct stored_sandbox_row *row)
{
    return sandbox_new(host, row, network_load_policy(host, row));
}

static struct sandbox *repeat(struct sandbox *sandbox,
                              const struct hutch_sandbox_create_params *params, struct error *err)
{
    char digest[DIGEST_SIZE];

    request_digest(params, digest);
    if (text_equal(digest, sandbox->row->request_digest))
        return sandbox->info->failure && sandbox_check_running(sandbox, err) < 0 ? NULL : sandbox;
    (void)error_set(err, HUTCH_ERR_CONFLICT,
                    "the idempotency key made sandbox %s, from other parameters",
                    sandbox->info->id);
    return NULL;
}

struct sandbox *sandbox_create(struct host *host, struct actor actor,
                               const struct hutch_sandbox_create_params *params, struct error *err)
{
    const char *key = params->idempotency_key;
    struct sandbox *sandbox = key ? registry_find_key(&host->sandboxes, actor.tenant, key) : NULL;
    auto_value struct stored_sandbox_row *row = NULL;
    struct policy *policy;

    if (sandbox)
        return repeat(sandbox, params, err);
    row = request_row(host, actor, params, err);
    policy = row ? network_parse_policy(host, params->allow, params->deny, err) : NULL;
    if (!policy)
        return NULL;

    sandbox = sandbox_new(host, take_ptr(row), policy);
    sandbox->params = rpc_value_copy(&rpc_type_sandbox_create_params, params);
    host->sandboxes.creating_weight += request_weight(params);
    sandbox->began_us = clock_steady_us();
    op_start(&sandbox->op, create_plan(), on_created);
    return sandbox;
}

void sandbox_resume(struct sandbox *sandbox)
{
    struct machine *machine = sandbox->machine;

    arm_expiry(sandbox);
    if (sandbox->info->ephemeral) {
        sandbox_destroy(sandbox, CALLER_DAEMON, "disconnected");
    } else if (machine) {
        machine->on_failure = sandbox_on_machine_failure;
        machine->owner = sandbox;
        capacity_impose(&sandbox->host->capacity, &sandbox->claim, sandbox_size(sandbox));
        machine_resume(machine);
    }
    if (sandbox->info->state != HUTCH_STATE_RUNNING)
        return;
    events_emit(&sandbox->host->events, "sandbox.adopted", acting(sandbox, CALLER_DAEMON),
                sandbox->info->id, "machine", sandbox->row->machine);
    /* If this fails it has said so, and the sandbox runs on without a network. */
    network_start(sandbox, &(struct error){0});
}

/* Questions. */

int sandbox_check_running(const struct sandbox *sandbox, struct error *err)
{
    const struct hutch_sandbox *info = sandbox->info;

    switch (info->state) {
    case HUTCH_STATE_RUNNING:
        return 0;
    case HUTCH_STATE_FAILED:
        return error_set(err, HUTCH_ERR_SANDBOX_FAILED, "sandbox %s has failed: %s", info->id,
                         info->failure->message);
    case HUTCH_STATE_DESTROYING:
        *err = sandbox->ending->why;
        return -1;
    default:
        return error_set(err, HUTCH_ERR_INVALID_STATE, "sandbox %s is still being created",
                         info->id);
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
