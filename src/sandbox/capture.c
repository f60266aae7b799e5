/*
 * The guest stands still only for what cannot be done while it runs: its unchanged memory is cloned
 * before, and everything is checksummed and synced after. A suspend is the same without going on,
 * and keeps its machine until the snapshot and the row are both on stable storage.
 */
#include "sandbox/capture.h"

#include "base/clock.h"
#include "base/fs.h"
#include "rpc/value.h"
#include "sandbox/lineage.h"
#include "sandbox/pause.h"
#include "sandbox/row.h"
#include "sandbox/sandbox.h"
#include "sandbox/usage.h"
#include "store/snapshot.h"

struct snapshot *capture_new(struct sandbox *sandbox, const struct task *task, struct error *err)
{
    const struct hutch_sandbox *of = sandbox->info;
    const struct snapshot *resting = sandbox->resting;
    auto_value struct stored_heritage *heritage = sandbox_heritage(sandbox);
    struct hutch_snapshot info = {
        .name = task->name,
        .kind = task->purpose,
        .disk_only = task->disk_only || (resting && resting->info->disk_only),
        .sandbox = of->id,
        .parent = of->parent,
        .image = of->image,
        .cpus = of->cpus,
        .memory_mib = of->memory_mib,
        .disk_mib = of->disk_mib,
        .labels = task->labels,
        .tenant = of->tenant,
        .caller = task->caller,
        .created_ms = clock_unix_ms(),
        .unfrozen = resting && resting->info->unfrozen,
        .ephemeral = task->ephemeral,
    };

    return snapshot_new(
        &sandbox->host->snapshots,
        &(struct stored_snapshot_row){
            .snapshot = &info,
            .manifest = resting ? resting->row->manifest : sandbox->machine->manifest,
            .heritage = resting ? resting->row->heritage : heritage,
        },
        err);
}

int capture_seal(struct snapshot *snapshot, struct error *err)
{
    const char *parent = snapshot->info->parent;
    const char *earlier = parent ? fs_path("%s/%s", snapshot->snapshots->folder, parent) : NULL;

    return snapshot_seal_after(snapshot->draft, earlier, *snapshot->row->manifest, err)
               ?: snapshot_finish(snapshot, err);
}

/* Saving. */

#define SAVE(piece, op, err)                                                                       \
    piece(&sandbox_of(op)->machine->vmm, task_of(op)->snapshot->draft,                             \
          !task_of(op)->snapshot->info->disk_only, err)

static void take_room(struct op *op)
{
    struct task *task = task_of(op);

    capacity_take_room(&task->sandbox->claim,
                       (struct room){&task->sandbox->machine->vmm, !task->snapshot->info->disk_only,
                                     task->purpose == HUTCH_SNAPSHOT_KIND_CHECKPOINT},
                       op);
}

static void return_room(struct op *op)
{
    capacity_return_room(&sandbox_of(op)->claim);
    op_done(op, NULL);
}

static int draft(struct op *op, struct error *err)
{
    return SAVE(vmm_save_begin, op, err);
}

static void stop(struct op *op)
{
    struct task *task = task_of(op);

    task->scratch.frozen_at_us = clock_steady_us();
    task->scratch.stopped = true;
    machine_halt(task->sandbox->machine, op);
}

static void dump(struct op *op)
{
    struct task *task = task_of(op);
    struct machine *machine = task->sandbox->machine;

    task->snapshot->info->unfrozen = !machine->frozen;
    if (task->snapshot->info->disk_only)
        op_done(op, NULL);
    else
        machine_dump(machine, op);
}

static int copy(struct op *op, struct error *err)
{
    return SAVE(vmm_save_stopped, op, err);
}

static void proceed(struct op *op)
{
    struct task *task = task_of(op);

    if (task->scratch.stopped)
        pause_restore(op);
    else
        op_done(op, NULL);
    task->scratch.stopped = false;
}

static void take_times(struct op *op)
{
    struct task *task = task_of(op);
    uint64_t now_us = clock_steady_us();

    if (task->scratch.state == HUTCH_STATE_RUNNING) {
        task->snapshot->info->frozen_us = now_us - task->scratch.frozen_at_us;
        task->snapshot->info->stopped_us = now_us - task->sandbox->machine->paused_at_us;
    }
    op_done(op, NULL);
}

static int seal(struct op *op, struct error *err)
{
    return SAVE(vmm_save_end, op, err) ?: capture_seal(task_of(op)->snapshot, err);
}

/* A suspended sandbox is a snapshot already. */
static int share(struct op *op, struct error *err)
{
    struct snapshot *resting = sandbox_of(op)->resting, *snapshot = task_of(op)->snapshot;

    if (snapshot_check(resting, !snapshot->info->disk_only, err) < 0 ||
        snapshot_share(resting->folder, snapshot->draft, !snapshot->info->disk_only, err) < 0)
        return -1;
    return snapshot_finish(snapshot, err);
}

/* The two rows share a transaction. */
static void record(struct op *op)
{
    struct task *task = task_of(op);

    snapshot_store(task->snapshot, task->sandbox->info->parent);
    task->sandbox->next_parent = task->snapshot->info->id;
    sandbox_record(op);
}

static void retract(struct op *op)
{
    sandbox_of(op)->next_parent = NULL;
    sandbox_save(sandbox_of(op));
    op_done(op, NULL);
}

static void enlist(struct op *op)
{
    struct task *task = task_of(op);

    snapshot_enlist(task->snapshot);
    sandbox_set_parent(task->sandbox, take_ptr(task->sandbox->next_parent));
    op_done(op, NULL);
}

/* Suspending. */

static void record_suspension(struct op *op)
{
    struct task *task = task_of(op);
    struct sandbox *sandbox = task->sandbox;

    sandbox->resting = snapshot_hold(task->snapshot);
    sandbox->info->held |= task->hold;
    sandbox->on_record = NULL;
    sandbox_enter(sandbox, HUTCH_STATE_SUSPENDED);
    record(op);
}

static void retract_suspension(struct op *op)
{
    struct task *task = task_of(op);
    struct sandbox *sandbox = task->sandbox;

    snapshot_release(take_ptr(sandbox->resting));
    sandbox->info->held &= task->scratch.state != HUTCH_STATE_RUNNING;
    sandbox->on_record = sandbox->machine;
    sandbox_enter(sandbox, task->scratch.state);
    retract(op);
}

static void read_meter(struct op *op)
{
    usage_conclude(sandbox_of(op), sandbox_of(op)->machine, "suspended", "suspended", op);
}

static void retire(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);
    struct error why;

    (void)error_set(&why, HUTCH_ERR_SUSPENDED, "sandbox %s was suspended", sandbox->info->id);
    network_stop(sandbox);
    machine_destroy(sandbox->machine, &why, op);
}

/* clang-format off */
static const struct step snapshot_steps[] = {
    {"room",    .run = take_room, .undo = return_room},
    {"draft",   .work = draft},
    {"stop",    .run = stop, .undo = proceed},
    {"dump",    .run = dump},
    {"copy",    .work = copy},
    {"proceed", .run = proceed},
    {"time",    .run = take_times},
    {"seal",    .work = seal},
    {"settle",  .run = return_room},
    {"record",  .run = record, .undo = retract, .commits = true},
    {"enlist",  .run = enlist},
};

static const struct step share_steps[] = {
    {"share",  .work = share},
    {"record", .run = record, .undo = retract, .commits = true},
    {"enlist", .run = enlist},
};

static const struct step suspend_steps[] = {
    {"room",   .run = take_room, .undo = return_room},
    {"draft",  .work = draft},
    {"stop",   .run = stop, .undo = proceed},
    {"dump",   .run = dump},
    {"copy",   .work = copy},
    {"seal",   .work = seal},
    {"settle", .run = return_room},
    {"record", .run = record_suspension, .undo = retract_suspension, .commits = true},
    {"enlist", .run = enlist},
    {"meter",  .run = read_meter},
    {"retire", .run = retire},
};
/* clang-format on */

static int begin_snapshot(struct task *task, struct plan *plan, struct error *err)
{
    struct sandbox *sandbox = task->sandbox;
    bool suspended = sandbox->info->state == HUTCH_STATE_SUSPENDED;

    if (sandbox_check_alive(sandbox, err) < 0)
        return -1;
    if (suspended && !sandbox->resting)
        return error_set(err, HUTCH_ERR_INVALID_STATE,
                         "sandbox %s has not been recovered yet; resume it first",
                         sandbox->info->id);
    *plan = suspended ? PLAN(share_steps) : PLAN(snapshot_steps);
    task->snapshot = capture_new(sandbox, task, err);
    return task->snapshot ? 0 : -1;
}

const struct task_kind task_snapshot = {"snapshot", begin_snapshot};

static int begin_suspend(struct task *task, struct plan *plan, struct error *err)
{
    struct sandbox *sandbox = task->sandbox;

    /* At most there is a hold to add, which a pause does too. */
    if (!sandbox_has_machine(sandbox))
        return task_pause.begin(task, plan, err);
    *plan = PLAN(suspend_steps);
    task->purpose = HUTCH_SNAPSHOT_KIND_SUSPEND;
    task->snapshot = capture_new(sandbox, task, err);
    return task->snapshot ? 0 : -1;
}

static void end_suspend(struct task *task, const struct error *err)
{
    struct sandbox *sandbox = task->sandbox;

    if (err || task->scratch.state == HUTCH_STATE_SUSPENDED)
        return;
    sandbox_drop_machine(sandbox);
    capacity_release(&sandbox->claim);
    sandbox_announce(task, "sandbox.suspended");
    list_each (old, &sandbox->host->snapshots.all, struct snapshot, node) {
        if (lineage_is(old, sandbox->info->id, HUTCH_SNAPSHOT_KIND_SUSPEND) &&
            !lineage_sleeper(old))
            lineage_delete(old, CALLER_DAEMON, "superseded");
    }
    sandbox_save(sandbox);
}

const struct task_kind task_suspend = {"suspend", begin_suspend, end_suspend};
