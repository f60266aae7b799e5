#include "sandbox/recover.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "sandbox/ending.h"
#include "sandbox/lineage.h"
#include "sandbox/pause.h"
#include "sandbox/row.h"

struct recovery {
    struct host *host;
    struct map adopted; /* by the machine's id */
};

static void load_sandbox(void *arg, void *row)
{
    struct recovery *recovery = arg;
    struct sandbox *sandbox = sandbox_load(recovery->host, row);
    const char *machine = sandbox->row->machine;

    if (!machine)
        return;
    sandbox->on_record = sandbox->machine = machine_adopt(recovery->host, row);
    map_put(&recovery->adopted, map_text(machine), sandbox);
}

/* One that resists is no reason to refuse everyone else. The next start tries again. */
static int sweep_machine(void *arg, const char *id, struct error *err)
{
    struct recovery *recovery = arg;

    if (map_get(&recovery->adopted, map_text(id)))
        return 0;
    if (vmm_sweep(&recovery->host->vmm, id, err) < 0)
        log_warn("cannot remove a leftover machine", "machine", id, "error", err->message);
    else
        log_info("leftover machine removed", "machine", id);
    return 0;
}

int recover_sandboxes(struct host *host, struct error *err)
{
    struct recovery recovery = {host};
    int result = store_load(host->store, STORE_SANDBOXES, load_sandbox, &recovery, err)
                     ?: fs_each(host->vmm.folder, sweep_machine, &recovery, err);

    map_fini(&recovery.adopted);
    return result;
}

int recover_network(struct host *host)
{
    list_each (sandbox, &host->sandboxes.all, struct sandbox, node) {
        int network = sandbox->machine ? machine_open_network(sandbox->machine) : -1;

        if (network >= 0)
            return network;
    }
    return -1;
}

int recover_slots(struct host *host, struct error *err)
{
    list_each (sandbox, &host->sandboxes.all, struct sandbox, node) {
        if (sandbox->machine)
            machine_adopt_slot(sandbox->machine);
    }
    return net_sweep(host->net, err);
}

static void on_aligned(struct task *task, const struct error *err)
{
    free(task);
}

static void go_on(struct sandbox *sandbox)
{
    const struct stored_sandbox_row *row = sandbox->row;
    struct task *task = mem_new(struct task);

    capacity_impose(&sandbox->host->capacity, &sandbox->claim, sandbox_size(sandbox));
    machine_watch(sandbox->machine);
    events_emit(&sandbox->host->events, "sandbox.adopted", sandbox_actor(sandbox, CALLER_DAEMON),
                sandbox->info->id, "machine", row->machine);
    /* If this fails it has said so, and the sandbox runs on without a network. */
    network_start(sandbox, &(struct stored_heritage){.pins = {row->pins.items, row->pins.count}},
                  &(struct error){0});
    *task = (struct task){&task_adopt, on_aligned};
    task_submit(task, sandbox);
}

/* One whose machine is lost counts as suspended, and its next resume salvages what it can. */
static void resume(struct sandbox *sandbox)
{
    struct machine *machine = sandbox->machine;
    struct snapshot *resting = snapshots_get(&sandbox->host->snapshots, sandbox->row->resting);
    bool lost = sandbox_has_machine(sandbox) && machine->why;

    sandbox->resting = resting ? snapshot_hold(resting) : NULL;
    if (!snapshots_get(&sandbox->host->snapshots, sandbox->info->parent))
        sandbox_set_parent(sandbox, NULL);
    if (machine) {
        machine->on_failure = ending_on_machine_failure;
        machine->owner = sandbox;
    }
    /* Uses are not recorded as they come, so the last one in its row may be long past. */
    if (sandbox->info->state == HUTCH_STATE_RUNNING)
        use_touch(sandbox);
    if (lost) {
        log_warn("machine lost", "sandbox", sandbox->info->id, "cause", machine->why->message);
        sandbox_enter(sandbox, HUTCH_STATE_SUSPENDED);
    }

    if (sandbox->info->ephemeral)
        sandbox_destroy(sandbox, CALLER_DAEMON, "disconnected");
    else if (sandbox->row->provisional)
        sandbox_destroy(sandbox, CALLER_DAEMON, "cancelled");
    else if (sandbox_has_machine(sandbox))
        go_on(sandbox);
    else if (machine && sandbox->info->state == HUTCH_STATE_SUSPENDED && !sandbox->info->held)
        use_wake(sandbox, "recovered");
    sandbox_review(sandbox);
}

void recover_resume(struct host *host)
{
    list_each (sandbox, &host->sandboxes.all, struct sandbox, node)
        resume(sandbox);
    lineage_collect_all(host);
}
