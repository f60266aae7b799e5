#include "sandbox/machine.h"

#include "base/mem.h"
#include "rpc/value.h"
#include "sandbox/host.h"
#include "sandbox/machine_steps.h"
#include "sandbox/snapshots.h"

#define ENTROPY_SIZE 64

_Static_assert(UIDS_PLACES <= SLOTS_MAX, "a slot is numbered after its VMM's user");

static void remember_why(struct machine *machine, const struct error *why)
{
    machine->why = machine->why ?: mem_new(struct error);
    *machine->why = *why;
}

static void fail(struct machine *machine, const struct error *err)
{
    if (machine->why)
        return;
    remember_why(machine, err);
    if (op_busy(&machine->op))
        op_cancel(&machine->op, err);
    else
        machine->on_failure(machine->owner, err);
}

/* Signs of life. */

static void on_vmm_failure(struct vmm *vmm, const struct error *err)
{
    fail(container_of(vmm, struct machine, vmm), err);
}

static void on_link_fault(struct link *link, const struct error *fault)
{
    struct error err;

    (void)error_set(&err, HUTCH_ERR_SANDBOX_FAILED, "the guest broke the link's protocol: %s",
                    fault->message);
    fail(container_of(link, struct machine, link), &err);
}

static void on_silence(struct heartbeat *heartbeat, const struct error *err)
{
    fail(container_of(heartbeat, struct machine, heartbeat), err);
}

/* Operations. */

static void on_destroyed(struct op *op, const struct error *err)
{
    op_done(take_ptr(machine_of(op)->waiter), NULL);
}

/* A VMM that has only refused to stop or to save its guest can still be told to go on. */
static bool is_harmless(const struct op *op, const struct error *err)
{
    const struct step *steps = op->plan.steps;

    return err->code != HUTCH_ERR_TIMEOUT &&
           (steps == machine_pause_plan.steps || steps == machine_halt_plan.steps ||
            steps == machine_dump_plan.steps);
}

static void on_op_done(struct op *op, const struct error *err)
{
    struct machine *machine = machine_of(op);

    machine_pass_turn(machine);
    if (err && !machine->destroying && !is_harmless(op, err)) {
        machine->failed_step = op->failed_step;
        remember_why(machine, err);
    }
    if (machine->destroying)
        op_undo(op, machine_restore_plan, on_destroyed);
    else if (machine->waiter)
        op_done(take_ptr(machine->waiter), err);
}

static void begin(struct machine *machine, struct plan plan, struct op *op)
{
    machine->waiter = op;
    op_start(&machine->op, plan, on_op_done);
}

static void start(struct machine *machine, const char *image, const char *snapshot, struct op *op)
{
    machine->vmm.image = image;
    machine->vmm.snapshot = snapshot;
    machine->paused = true;
    begin(machine, snapshot && !machine->vmm.cold ? machine_restore_plan : machine_boot_plan, op);
}

static void introduce(struct machine *machine, const struct authority *authority)
{
    struct agent_guest_trust_params trust = {authority->pem, authority->subject_hash};

    machine->trust = rpc_value_copy(&rpc_type_guest_trust_params, &trust);
    id_keep(machine->authority, authority->id);
}

void machine_boot(struct machine *machine, const char *image, const struct authority *authority,
                  struct op *op)
{
    if (authority)
        introduce(machine, authority);
    start(machine, image, NULL, op);
}

struct stored_snapshot_manifest machine_describe(const struct machine *machine,
                                                 const char *image_digest)
{
    struct stored_snapshot_manifest manifest = vmm_host_describe(&machine->host->vmm);

    manifest.kernel = machine->host->boot.release;
    manifest.image_digest = image_digest;
    manifest.cpus = machine->vmm.size.cpus;
    manifest.memory_mib = machine->vmm.size.memory_mib;
    manifest.disk_mib = machine->vmm.size.disk_mib;
    return manifest;
}

void machine_start_template(struct machine *machine, const struct image *image,
                            const struct template_use *template, struct op *op)
{
    struct stored_snapshot_manifest manifest = machine_describe(machine, image->digest);

    machine->manifest = rpc_value_copy(&rpc_type_snapshot_manifest, &manifest);
    id_keep(machine->authority, template->authority->id);
    start(machine, image->path, template->folder, op);
}

void machine_start_snapshot(struct machine *machine, const struct snapshot *snapshot, bool cold,
                            struct op *op)
{
    const struct authorities *authorities = &machine->host->egress.authorities;
    const struct stored_snapshot_row *row = snapshot->row;
    struct stored_snapshot_manifest manifest =
        machine_describe(machine, row->manifest->image_digest);

    if (!cold)
        manifest.kernel = row->manifest->kernel;
    machine->manifest = rpc_value_copy(&rpc_type_snapshot_manifest, &manifest);
    /* Programs that are running have read the one that they trust, and will not look again. */
    if (!cold && authorities_find(authorities, row->heritage->authority))
        id_keep(machine->authority, row->heritage->authority);
    else
        introduce(machine, authorities->current);
    machine->vmm.cold = cold;
    start(machine, snapshot->image, snapshot->folder, op);
}

void machine_save(struct machine *machine, const char *snapshot, struct op *op)
{
    machine->export_to = snapshot;
    begin(machine, machine_save_plan, op);
}

void machine_park(struct machine *machine, bool warm, struct op *op)
{
    begin(machine, warm ? machine_warm_plan : machine_rest_plan, op);
}

void machine_pause(struct machine *machine, struct op *op)
{
    begin(machine, machine_pause_plan, op);
}

void machine_halt(struct machine *machine, struct op *op)
{
    begin(machine, machine_halt_plan, op);
}

void machine_dump(struct machine *machine, struct op *op)
{
    begin(machine, machine_dump_plan, op);
}

void machine_proceed(struct machine *machine, bool paused, struct op *op)
{
    machine->paused = true; /* so that the VMM is told in any case */
    begin(machine, paused ? machine_rest_plan : machine_proceed_plan, op);
}

void machine_abort(struct machine *machine, const struct error *why)
{
    if (op_busy(&machine->op))
        fail(machine, why);
}

void machine_assign(struct machine *machine, const struct agent_guest_setup_params *setup,
                    struct op *op)
{
    struct agent_guest_setup_params draft = *setup;

    draft.entropy = (struct hutch_bytes){(char[ENTROPY_SIZE]){0}, ENTROPY_SIZE};
    machine->setup = rpc_value_copy(&rpc_type_guest_setup_params, &draft);
    begin(machine, machine_assign_plan, op);
}

void machine_destroy(struct machine *machine, const struct error *why, struct op *op)
{
    remember_why(machine, why);
    machine->destroying = true;
    machine->waiter = op;
    if (op_busy(&machine->op))
        op_cancel(&machine->op, why);
    else
        op_undo(&machine->op, machine_restore_plan, on_destroyed);
}

void machine_forget(struct machine *machine)
{
    machine->waiter = NULL;
}

struct hutch_logs machine_logs(struct machine *machine)
{
    struct vmm *vmm = &machine->vmm;

    /* Until then, a worker may be opening the pipes. */
    if (vmm->driver) {
        tail_drain(&vmm->console);
        tail_drain(&vmm->errors);
    }
    return (struct hutch_logs){
        .console = {vmm->console.text.data, vmm->console.text.size},
        .console_dropped = vmm->console.dropped,
        .vmm = {vmm->errors.text.data, vmm->errors.text.size},
    };
}

/* Life cycle. */

static int dial(struct link *link)
{
    return vmm_dial(&container_of(link, struct machine, link)->vmm);
}

static int open_tap(struct vmm *vmm, struct error *err)
{
    return slot_open_tap(&container_of(vmm, struct machine, vmm)->slot, err);
}

static void init_slot(struct machine *machine)
{
    struct net *net = machine->host->net;

    slot_init(&machine->slot, net, uids_place(machine->vmm.uid));
    machine->vmm.wire = (struct vmm_wire){net_fd(net), machine->slot.tap, open_tap};
}

static void init(struct machine *machine, struct host *host)
{
    static const struct link_hooks hooks = {
        .dial = dial,
        .on_up = machine_on_link_up,
        .on_fault = on_link_fault,
    };

    machine->host = host;
    machine->vmm.on_failure = on_vmm_failure;
    link_init(&machine->link, host->loop, &hooks, NULL);
    op_init(&machine->op, &host->engine, machine->vmm.id);
    heartbeat_init(&machine->heartbeat, &machine->link, on_silence);
}

struct machine *machine_new(struct host *host, struct vmm_size size,
                            void (*on_failure)(void *owner, const struct error *err), void *owner)
{
    struct machine *machine = mem_new(struct machine);

    vmm_init(&machine->vmm, &host->vmm);
    init(machine, host);
    init_slot(machine);
    machine->vmm.size = size;
    machine->on_failure = on_failure;
    machine->owner = owner;
    machine->due_us = host_due_us(host, 0);
    return machine;
}

struct machine *machine_adopt(struct host *host, const struct stored_sandbox_row *row)
{
    const struct hutch_sandbox *info = row->sandbox;
    struct machine *machine = mem_new(struct machine);
    struct error err;
    int result = vmm_adopt(&machine->vmm, &host->vmm, row->machine, info->backend, &err);

    machine->vmm.size = (struct vmm_size){info->cpus, info->memory_mib, info->disk_mib};
    machine->manifest = rpc_value_copy(&rpc_type_snapshot_manifest, row->manifest);
    id_keep(machine->authority, row->authority);
    init(machine, host);
    if (result < 0) {
        (void)error_set(&err, HUTCH_ERR_SANDBOX_FAILED,
                        "its virtual machine ended while no daemon was running (%s)", err.message);
        remember_why(machine, &err);
    }
    return machine;
}

static void lose_network(struct machine *machine, const struct error *cause)
{
    struct error err;

    (void)error_set(&err, HUTCH_ERR_SANDBOX_FAILED,
                    "its network was lost while no daemon was running (%s)", cause->message);
    remember_why(machine, &err);
}

int machine_open_network(struct machine *machine)
{
    struct error err;
    int network;

    if (machine->why)
        return -1;
    network = vmm_open_network(&machine->vmm, &err);
    if (network < 0)
        lose_network(machine, &err);
    return network;
}

/* One that is lost gets no slot, so its TAP is swept away with the other leftovers. */
void machine_adopt_slot(struct machine *machine)
{
    struct error err;

    if (machine->why)
        return;
    init_slot(machine);
    if (slot_adopt(&machine->slot, &err) < 0)
        lose_network(machine, &err);
}

void machine_watch(struct machine *machine)
{
    vmm_watch(&machine->vmm);
}

void machine_free(struct machine *machine, const struct error *why)
{
    if (!machine)
        return;
    machine_let_go(machine, why);
    slot_fini(&machine->slot);
    vmm_fini(&machine->vmm);
    rpc_value_free(machine->setup);
    rpc_value_free(machine->trust);
    rpc_value_free(machine->manifest);
    free(machine->why);
    free(machine);
}
