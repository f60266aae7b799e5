/*
 * The new machine is started beside whatever the sandbox has: a machine that runs, the wreck of one
 * that was lost, or nothing. Then the two change places, and the old one is destroyed only when the
 * row names the new. So until then, a failure or a crash leaves the sandbox as it was.
 */
#include "sandbox/revive.h"

#include "base/clock.h"
#include "base/text.h"
#include "rpc/encode.h"
#include "rpc/value.h"
#include "sandbox/capture.h"
#include "sandbox/ending.h"
#include "sandbox/lineage.h"
#include "sandbox/pause.h"
#include "sandbox/row.h"
#include "sandbox/sandbox.h"
#include "sandbox/usage.h"

/* Recovery: finding a snapshot to wake from, for a sandbox whose machine was lost. */

static int salvage(struct op *op, struct error *err)
{
    struct task *task = task_of(op);
    struct snapshot *remains = task->scratch.salvage;

    if (!remains)
        return 0;
    if (vmm_salvage(&task->sandbox->machine->vmm, remains->draft, err) == 0)
        return capture_seal(remains, err);
    /* With any other error its disk is still there, and must not be given up. */
    return err->errnum == ENOENT ? 0 : error_wrap(err, "cannot salvage its disk");
}

static bool is_salvaged(const struct task *task)
{
    return task->scratch.salvage && task->scratch.salvage->row->stamp;
}

/*
 * Nothing waits for the host's disk while a guest runs, so what a power cut leaves of it may be
 * damaged. Who asked for checkpoints gets the last one, and finds the disk beside it.
 */
static struct snapshot *choose_remnant(const struct task *task)
{
    const struct hutch_sandbox *info = task->sandbox->info;
    struct snapshot *last = snapshots_get(&task->sandbox->host->snapshots, info->parent);

    if (!is_salvaged(task))
        return last;
    if (info->checkpoints.count > 0 && last && text_equal(last->info->sandbox, info->id) &&
        !last->info->disk_only && !last->misfit)
        return last;
    return task->scratch.salvage;
}

static void store_salvage(struct op *op)
{
    struct task *task = task_of(op);

    if (is_salvaged(task))
        snapshot_store(task->scratch.salvage, task->sandbox->info->parent);
    sandbox_await_store(op);
}

static void note_recovery(struct sandbox *sandbox)
{
    const struct hutch_snapshot *from = sandbox->resting->info;

    sandbox->recovery = (struct hutch_recovery){
        .time_ms = clock_unix_ms(),
        .source = from->kind == HUTCH_SNAPSHOT_KIND_SALVAGE ? HUTCH_REMNANT_DISK
                                                            : HUTCH_REMNANT_CHECKPOINT,
        .snapshot = id_keep(sandbox->recovered_from, from->id),
    };
    sandbox->info->recovery = &sandbox->recovery;
    events_emit(&sandbox->host->events, "sandbox.recovered", sandbox_actor(sandbox, CALLER_DAEMON),
                sandbox->info->id, "source",
                rpc_enum_name(&rpc_enum_remnant, sandbox->recovery.source), "snapshot", from->id);
}

static void choose(struct op *op)
{
    struct task *task = task_of(op);
    struct sandbox *sandbox = task->sandbox;
    struct snapshot *remnant = choose_remnant(task);
    struct error err;

    if (is_salvaged(task))
        snapshot_enlist(task->scratch.salvage);
    if (!remnant) {
        (void)error_set(&err, HUTCH_ERR_SANDBOX_FAILED,
                        "its virtual machine ended while no daemon was running, and it has "
                        "neither a disk nor a snapshot left");
        ending_fail(sandbox, &err);
        op_done(op, &err);
        return;
    }
    sandbox->resting = snapshot_hold(remnant);
    task->snapshot = snapshot_hold(remnant);
    note_recovery(sandbox);
    sandbox_record(op);
}

/* The new machine. */

static bool is_cold(const struct task *task)
{
    return task->cold || task->snapshot->info->disk_only;
}

static void admit(struct op *op)
{
    struct task *task = task_of(op);
    struct sandbox *sandbox = task->sandbox;
    struct error err;

    if (!is_cold(task) && snapshot_check_fit(task->snapshot, &err) < 0) {
        op_done(op, &err);
    } else if (sandbox->claim.held) {
        op_done(op, NULL);
    } else {
        task->scratch.admitted = true;
        sandbox->claim.due_us = host_due_us(sandbox->host, 0);
        capacity_request(&sandbox->host->capacity, &sandbox->claim, sandbox_size(sandbox),
                         task->wait_ms, op);
    }
}

static void forget_claim(struct op *op)
{
    if (task_of(op)->scratch.admitted)
        capacity_release(&sandbox_of(op)->claim);
}

static void release_claim(struct op *op)
{
    forget_claim(op);
    op_done(op, NULL);
}

static int check(struct op *op, struct error *err)
{
    return snapshot_check(task_of(op)->snapshot, !is_cold(task_of(op)), err);
}

static void restore(struct op *op)
{
    struct task *task = task_of(op);
    struct sandbox *sandbox = task->sandbox;

    task->scratch.other =
        machine_new(sandbox->host, sandbox_size(sandbox), ending_on_machine_failure, sandbox);
    machine_start_snapshot(task->scratch.other, task->snapshot, is_cold(task), op);
}

static void forget_other(struct op *op)
{
    machine_forget(task_of(op)->scratch.other);
}

static void destroy_other(struct op *op)
{
    struct task *task = task_of(op);
    struct error why;

    (void)error_set(&why, HUTCH_ERR_SUSPENDED, "sandbox %s was rolled back",
                    task->sandbox->info->id);
    if (task->scratch.other)
        machine_destroy(task->scratch.other, &why, op);
    else
        op_done(op, NULL);
}

static void change_places(struct task *task)
{
    struct machine *other = task->scratch.other;

    network_stop(task->sandbox);
    task->scratch.other = task->sandbox->machine;
    task->sandbox->machine = other;
}

static void swap(struct op *op)
{
    struct task *task = task_of(op);
    struct sandbox *sandbox = task->sandbox;
    struct error err;

    task->scratch.heritage = sandbox_heritage(sandbox);
    change_places(task);
    op_done(op, network_start(sandbox, task->snapshot->row->heritage, &err) < 0 ? &err : NULL);
}

static void swap_back(struct op *op)
{
    struct task *task = task_of(op);
    struct sandbox *sandbox = task->sandbox;
    struct error err;

    change_places(task);
    if (sandbox_has_machine(sandbox) && network_start(sandbox, task->scratch.heritage, &err) < 0)
        op_done(op, &err);
    else
        op_done(op, NULL);
}

static void assign(struct op *op)
{
    sandbox_assign(sandbox_of(op), op);
}

static void forget_machine(struct op *op)
{
    machine_forget(sandbox_of(op)->machine);
}

/* Only the row changes here, so that there is nothing to take back in memory if that fails. */
static void record(struct op *op)
{
    sandbox_of(op)->reviving = true;
    sandbox_record(op);
}

/* The store will try the failed row again, and must not end up naming a machine that is gone. */
static void retract(struct op *op)
{
    sandbox_of(op)->reviving = false;
    sandbox_save(sandbox_of(op));
    op_done(op, NULL);
}

static void read_meter(struct op *op)
{
    struct task *task = task_of(op);

    if (task->scratch.other && task->scratch.state != HUTCH_STATE_SUSPENDED)
        usage_conclude(task->sandbox, task->scratch.other, "running", "replaced", op);
    else
        op_done(op, NULL);
}

#define RECOVERY_STEPS 3

/* clang-format off */
static const struct step steps[] = {
    {"salvage",   .work = salvage},
    {"catalogue", .run = store_salvage},
    {"choose",    .run = choose},

    {"admission", .run = admit,   .cancel = forget_claim,   .undo = release_claim},
    {"check",     .work = check},
    {"restore",   .run = restore, .cancel = forget_other,   .undo = destroy_other},
    {"swap",      .run = swap,                              .undo = swap_back},
    {"assign",    .run = assign,  .cancel = forget_machine},
    {"record",    .run = record,  .commits = true,          .undo = retract},
    {"meter",     .run = read_meter},
    {"retire",    .run = destroy_other},
};
/* clang-format on */

static const struct plan revive_plan = {steps + RECOVERY_STEPS, ARRAY_SIZE(steps) - RECOVERY_STEPS};

void revive_describe(const struct task *task, struct hutch_sandbox *info)
{
    const struct snapshot *from = task->snapshot;

    /* Snapshots that were taken while it slept are in its past too. */
    if (task->kind == &task_rollback || from->info->kind != HUTCH_SNAPSHOT_KIND_SUSPEND) {
        if (!from->listed)
            from = snapshots_get(from->snapshots, from->info->parent);
        info->parent = from ? from->info->id : NULL;
    }
    if (info->state == HUTCH_STATE_FAILED || !info->expires_ms)
        info->expires_ms = info->ttl_ms ? clock_unix_ms() + info->ttl_ms : 0;
}

static void take_over(struct task *task)
{
    struct sandbox *sandbox = task->sandbox;
    struct hutch_sandbox *info = sandbox->info;
    struct snapshot *resting = take_ptr(sandbox->resting);
    bool rollback = task->kind == &task_rollback;

    revive_describe(task, info);
    sandbox_set_parent(sandbox, info->parent);
    if (info->state == HUTCH_STATE_FAILED)
        ending_forget(sandbox);
    sandbox_run(sandbox);
    sandbox->uses.changed = true;
    sandbox_announce(task, rollback ? "sandbox.rolled_back" : "sandbox.resumed");
    usage_start(sandbox, rollback ? "rolled_back" : "resumed");
    if (resting)
        lineage_collect(sandbox->host, resting->info->id);
    snapshot_release(resting);
}

static void end(struct task *task, const struct error *err)
{
    struct sandbox *sandbox = task->sandbox;
    bool changed = sandbox->reviving || err;

    if (sandbox->reviving)
        take_over(task);
    if (changed)
        sandbox_save(sandbox);
    machine_free(task->scratch.other, &sandbox->op.err);
    snapshot_release(task->scratch.salvage);
    rpc_value_free(task->scratch.heritage);
}

static int begin_recovery(struct task *task, struct plan *plan, struct error *err)
{
    struct task salvaging = {
        .caller = CALLER_DAEMON, .purpose = HUTCH_SNAPSHOT_KIND_SALVAGE, .disk_only = true};

    *plan = PLAN(steps, "recover");
    if (task->sandbox->machine)
        task->scratch.salvage = capture_new(task->sandbox, &salvaging, err);
    return 0;
}

static int begin_resume(struct task *task, struct plan *plan, struct error *err)
{
    struct sandbox *sandbox = task->sandbox;
    const struct hutch_sandbox *info = sandbox->info;

    if (sandbox_check_alive(sandbox, err) < 0)
        return -1;
    if (info->state == HUTCH_STATE_RUNNING)
        return 0;
    if (info->held && task->unasked)
        return error_set(err, HUTCH_ERR_INVALID_STATE, "sandbox %s is %s, and held until a resume",
                         info->id, rpc_enum_name(&rpc_enum_state, info->state));
    if (info->state == HUTCH_STATE_PAUSED) {
        *plan = pause_resume_plan;
        return 0;
    }
    if (!sandbox->resting)
        return begin_recovery(task, plan, err);
    task->snapshot = snapshot_hold(sandbox->resting);
    *plan = revive_plan;
    return 0;
}

const struct task_kind task_resume = {"resume", begin_resume, end};

static int begin_rollback(struct task *task, struct plan *plan, struct error *err)
{
    struct sandbox *sandbox = task->sandbox;

    if ((sandbox->info->state != HUTCH_STATE_FAILED && sandbox_check_alive(sandbox, err) < 0) ||
        snapshot_check_shape(task->snapshot, sandbox->info->image, sandbox_size(sandbox), err) < 0)
        return -1;
    *plan = revive_plan;
    return 0;
}

const struct task_kind task_rollback = {"rollback", begin_rollback, end};
