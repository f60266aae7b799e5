#include "sandbox/ending.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "sandbox/create.h"
#include "sandbox/row.h"

/* Why a sandbox is on its way out. */
struct ending {
    struct error why; /* for calls that were under way */
    struct error cause;
    struct hutch_failure failure;
    bool unburied;
    char *caller;
    const char *reason; /* set if it was asked to go */
};

static struct ending *ending_of(struct sandbox *sandbox)
{
    if (!sandbox->ending)
        sandbox->ending = mem_new(struct ending);
    return sandbox->ending;
}

const struct error *ending_why(const struct sandbox *sandbox)
{
    return sandbox->ending ? &sandbox->ending->why : &sandbox->op.err;
}

void ending_forget(struct sandbox *sandbox)
{
    auto_free struct ending *ending = take_ptr(sandbox->ending);

    sandbox->info->failure = NULL;
    if (ending)
        free(ending->caller);
}

/* Destruction. */

static void on_destroyed(struct op *op, const struct error *err)
{
    struct sandbox *sandbox = sandbox_of(op);

    events_emit(&sandbox->host->events, "sandbox.destroyed",
                sandbox_actor(sandbox, sandbox->ending->caller), sandbox->info->id, "reason",
                sandbox->ending->reason);
    sandbox_free(sandbox, &sandbox->ending->why);
}

void sandbox_destroy(struct sandbox *sandbox, const char *caller, const char *reason)
{
    struct ending *ending = ending_of(sandbox);

    if (sandbox->info->state == HUTCH_STATE_DESTROYING)
        return;
    sandbox_enter(sandbox, HUTCH_STATE_DESTROYING);
    ending->caller = mem_strdup(caller);
    ending->reason = reason;
    (void)error_set(&ending->why, HUTCH_ERR_DESTROYED, "sandbox %s was destroyed (%s)",
                    sandbox->info->id, reason);
    registry_drop_key(&sandbox->host->sandboxes, sandbox);
    list_remove(&sandbox->owner_node);

    if (!op_busy(&sandbox->op)) {
        ending_proceed(sandbox);
        return;
    }
    op_cancel(&sandbox->op, &ending->why);
    /* A task would wait for its machine, so as to leave that fit to run. */
    if (sandbox->task && sandbox->machine)
        machine_abort(sandbox->machine, &ending->why);
}

void sandbox_stop(struct sandbox *sandbox, bool keep)
{
    enum hutch_state state = sandbox->info->state;
    struct error why;

    (void)error_set(&why, HUTCH_ERR_UNAVAILABLE,
                    "the daemon is shutting down; sandbox %s is kept for the next",
                    sandbox->info->id);
    if (state == HUTCH_STATE_CREATING || sandbox->info->ephemeral ||
        (!keep && state != HUTCH_STATE_SUSPENDED)) {
        sandbox_destroy(sandbox, CALLER_DAEMON, "shutdown");
        if (state == HUTCH_STATE_CREATING)
            sandbox->ending->why.code = HUTCH_ERR_UNAVAILABLE;
    } else if (op_busy(&sandbox->op)) {
        op_cancel(&sandbox->op, &why);
    } else {
        if (sandbox->egress && ev_is_active(&sandbox->egress->pins_settled))
            sandbox_save(sandbox);
        if (sandbox_has_machine(sandbox))
            log_info("sandbox left running for the next daemon", "sandbox", sandbox->info->id);
        ending_of(sandbox)->why = why;
        sandbox_free(sandbox, &why);
    }
}

/* Failure. */

static void note_failure(struct sandbox *sandbox, const char *step, const struct error *cause)
{
    struct ending *ending = ending_of(sandbox);

    ending->cause = *cause;
    text_repair(ending->cause.message);
    ending->failure = (struct hutch_failure){clock_unix_ms(), step, ending->cause.message};
    sandbox->info->failure = &ending->failure;
    events_emit(&sandbox->host->events, "sandbox.failed", sandbox_actor(sandbox, CALLER_DAEMON),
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
    sandbox_drop_machine(sandbox);
    sandbox_save(sandbox);
    sandbox_settle(sandbox);
}

void ending_fail(struct sandbox *sandbox, const struct error *cause)
{
    struct hutch_sandbox *info = sandbox->info;
    uint64_t kept_until_ms = clock_unix_ms() + sandbox->host->settings->keep_failed_ms;

    if (info->state == HUTCH_STATE_DESTROYING)
        return;
    sandbox_enter(sandbox, HUTCH_STATE_FAILED);
    note_failure(sandbox, NULL, cause);
    sandbox_check_alive(sandbox, &sandbox->ending->why);
    sandbox->ending->unburied = true;
    info->held = false;
    if (!info->expires_ms || info->expires_ms > kept_until_ms || expiry_suspends(sandbox))
        info->expires_ms = kept_until_ms;
}

void ending_fail_start(struct sandbox *sandbox, const char *step, const struct error *cause,
                       struct error *err)
{
    bool hosts_fault = cause->code == HUTCH_ERR_NO_SPACE || cause->code == HUTCH_ERR_BUSY;

    note_failure(sandbox, step, cause);
    write_postmortem(sandbox);
    (void)error_set(err, hosts_fault ? cause->code : HUTCH_ERR_SANDBOX_FAILED,
                    "sandbox %s did not start (see 'hutch logs %s'): step '%s': %s",
                    sandbox->info->id, sandbox->info->id, step, cause->message);
}

void ending_on_machine_failure(void *owner, const struct error *err)
{
    struct sandbox *sandbox = owner;

    if (op_busy(&sandbox->op))
        op_cancel(&sandbox->op, err);
    else
        sandbox_settle(sandbox);
}

void ending_proceed(struct sandbox *sandbox)
{
    if (sandbox->info->state == HUTCH_STATE_DESTROYING) {
        op_undo(&sandbox->op, create_plan(), on_destroyed);
    } else if (sandbox->ending && sandbox->ending->unburied) {
        sandbox->ending->unburied = false;
        op_undo(&sandbox->op, create_plan_of_machine(), on_buried);
    }
}
