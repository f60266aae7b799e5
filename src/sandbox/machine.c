#include "sandbox/machine.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "image/disk.h"
#include "rpc/value.h"
#include "sandbox/host.h"

#define ENTROPY_SIZE 64

/* Generous, since a deadline is for a machine that is stuck, not for a host that is busy. */
#define VMM_TIMEOUT_MS 30000
#define AGENT_TIMEOUT_MS 30000
#define BOOT_TIMEOUT_MS 120000

static struct machine *machine_of(struct op *op)
{
    return container_of(op, struct machine, op);
}

static struct vmm *vmm_of(struct op *op)
{
    return &machine_of(op)->vmm;
}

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

static void start_heartbeat(struct machine *machine)
{
    const struct host *host = machine->host;

    heartbeat_start(&machine->heartbeat,
                    engine_seconds(&host->engine, host->settings->heartbeat_ms));
}

/* Steps. */

static void take_turn(struct op *op)
{
    struct machine *machine = machine_of(op);

    if (machine->host->restores_allowed == 0) {
        list_append(&machine->host->restores_waiting, &machine->turn);
        return;
    }
    machine->host->restores_allowed--;
    machine->has_turn = true;
    op_done(op, NULL);
}

static void leave_line(struct op *op)
{
    list_remove(&machine_of(op)->turn);
}

static void pass_turn(struct machine *machine)
{
    struct machine *next = list_first(&machine->host->restores_waiting, struct machine, turn);

    if (!machine->has_turn)
        return;
    machine->has_turn = false;
    machine->host->restores_allowed++;
    if (next) {
        leave_line(&next->op);
        take_turn(&next->op);
    }
}

static int make_jail(struct op *op, struct error *err)
{
    return vmm_make_jail(vmm_of(op), err);
}

static int remove_jail(struct op *op, struct error *err)
{
    return vmm_remove_jail(vmm_of(op), err);
}

static int make_disk(struct op *op, struct error *err)
{
    return disk_create(vmm_disk_path(vmm_of(op)), vmm_of(op)->size.disk_mib, err);
}

static int limit(struct op *op, struct error *err)
{
    return vmm_limit(vmm_of(op), err);
}

static int spawn(struct op *op, struct error *err)
{
    return vmm_spawn(vmm_of(op), err);
}

static int kill_vmm(struct op *op, struct error *err)
{
    return vmm_kill(vmm_of(op), err);
}

static void load(struct op *op)
{
    vmm_watch(vmm_of(op));
    vmm_command(vmm_of(op), VMM_LOAD, op);
}

static void let_go(struct machine *machine, const struct error *why)
{
    heartbeat_stop(&machine->heartbeat);
    link_fini(&machine->link, why);
    vmm_unwatch(&machine->vmm);
}

static void unload(struct op *op)
{
    let_go(machine_of(op), machine_of(op)->why ?: &op->err);
    op_done(op, NULL);
}

static int seal(struct op *op, struct error *err)
{
    return vmm_seal(vmm_of(op), err);
}

static void resume(struct op *op)
{
    if (machine_of(op)->paused)
        vmm_command(vmm_of(op), VMM_RESUME, op);
    else
        op_done(op, NULL);
    machine_of(op)->paused = false;
}

static void pause_vm(struct op *op)
{
    machine_of(op)->paused = true;
    vmm_command(vmm_of(op), VMM_PAUSE, op);
}

static void save(struct op *op)
{
    vmm_command(vmm_of(op), VMM_SAVE, op);
}

static void forget_command(struct op *op)
{
    vmm_forget_command(vmm_of(op));
}

static int export(struct op *op, struct error *err)
{
    return vmm_export(vmm_of(op), machine_of(op)->export_to, err);
}

static void on_answer(void *op, const struct error *err, const void *result)
{
    op_done(op, err);
}

static void ask(struct op *op, const struct rpc_method *method, const void *params)
{
    struct machine *machine = machine_of(op);
    struct error err;

    if (rpc_request(&machine->link.peer, method, params, on_answer, op, &machine->request, &err) <
        0)
        op_done(op, &err);
}

static void forget_request(struct op *op)
{
    rpc_forget(&machine_of(op)->link.peer, machine_of(op)->request);
}

static void on_link_up(struct link *link)
{
    struct machine *machine = container_of(link, struct machine, link);

    if (machine->greeting)
        op_done(&machine->op, NULL);
    machine->greeting = false;
}

static void greet(struct op *op)
{
    machine_of(op)->greeting = true;
    link_connect(&machine_of(op)->link);
}

static void forget_greeting(struct op *op)
{
    machine_of(op)->greeting = false;
}

static void quiesce(struct op *op)
{
    ask(op, &rpc_method_guest_quiesce, NULL);
}

/* A snapshot that is taken with bytes in flight wedges the link of every clone. */
static void hang_up(struct op *op)
{
    link_disconnect(&machine_of(op)->link);
    op_done(op, NULL);
}

static void warm(struct op *op)
{
    ask(op, &rpc_method_guest_warm, NULL);
}

static void set_up(struct op *op)
{
    auto_value struct agent_guest_setup_params *setup = take_ptr(machine_of(op)->setup);

    random_fill((void *)setup->entropy.data, setup->entropy.size);
    setup->time_ns = clock_read_ns(CLOCK_REALTIME);
    ask(op, &rpc_method_guest_setup, setup);
    start_heartbeat(machine_of(op));
}

/* clang-format off */
static const struct step boot_steps[] = {
    {"jail",   .work = make_jail, .undo_work = remove_jail},
    {"disk",   .work = make_disk},
    {"limits", .work = limit},
    {"spawn",  .work = spawn, .undo_work = kill_vmm},
    {"load",   .run = load,   .cancel = forget_command,  .timeout_ms = VMM_TIMEOUT_MS, .undo = unload},
    {"seal",   .work = seal},
    {"resume", .run = resume, .cancel = forget_command,  .timeout_ms = VMM_TIMEOUT_MS},
    {"boot",   .run = greet,  .cancel = forget_greeting, .timeout_ms = BOOT_TIMEOUT_MS},
};

static const struct step restore_steps[] = {
    {"turn",   .run = take_turn, .cancel = leave_line},
    {"jail",   .work = make_jail, .undo_work = remove_jail},
    {"limits", .work = limit},
    {"spawn",  .work = spawn, .undo_work = kill_vmm},
    {"load",   .run = load,   .cancel = forget_command,  .timeout_ms = VMM_TIMEOUT_MS, .undo = unload},
    {"seal",   .work = seal},
    {"resume", .run = resume, .cancel = forget_command,  .timeout_ms = VMM_TIMEOUT_MS},
    {"agent",  .run = greet,  .cancel = forget_greeting, .timeout_ms = AGENT_TIMEOUT_MS},
};

static const struct step save_steps[] = {
    {"quiesce", .run = quiesce,  .cancel = forget_request, .timeout_ms = AGENT_TIMEOUT_MS},
    {"hang up", .run = hang_up},
    {"pause",   .run = pause_vm, .cancel = forget_command, .timeout_ms = VMM_TIMEOUT_MS},
    {"save",    .run = save,     .cancel = forget_command, .timeout_ms = BOOT_TIMEOUT_MS},
    {"export",  .work = export},
};

static const struct step park_steps[] = {
    {"warm",  .run = warm,     .cancel = forget_request, .timeout_ms = AGENT_TIMEOUT_MS},
    {"pause", .run = pause_vm, .cancel = forget_command, .timeout_ms = VMM_TIMEOUT_MS},
};

static const struct step assign_steps[] = {
    {"resume", .run = resume, .cancel = forget_command, .timeout_ms = VMM_TIMEOUT_MS},
    {"setup",  .run = set_up, .cancel = forget_request, .timeout_ms = AGENT_TIMEOUT_MS},
};
/* clang-format on */

/* Operations. */

static void on_destroyed(struct op *op, const struct error *err)
{
    op_done(take_ptr(machine_of(op)->waiter), NULL);
}

static void on_op_done(struct op *op, const struct error *err)
{
    struct machine *machine = machine_of(op);

    pass_turn(machine);
    if (err && !machine->destroying) {
        machine->failed_step = op->failed_step;
        remember_why(machine, err);
    }
    if (machine->destroying)
        op_undo(op, PLAN(restore_steps), on_destroyed);
    else if (machine->waiter)
        op_done(take_ptr(machine->waiter), err);
}

static void begin(struct machine *machine, struct plan plan, struct op *op)
{
    machine->waiter = op;
    op_start(&machine->op, plan, on_op_done);
}

void machine_start(struct machine *machine, const char *image, const char *snapshot, struct op *op)
{
    machine->vmm.image = image;
    machine->vmm.snapshot = snapshot;
    machine->paused = true;
    begin(machine, snapshot ? PLAN(restore_steps) : PLAN(boot_steps), op);
}

void machine_save(struct machine *machine, const char *snapshot, struct op *op)
{
    machine->export_to = snapshot;
    begin(machine, PLAN(save_steps), op);
}

void machine_park(struct machine *machine, struct op *op)
{
    begin(machine, PLAN(park_steps), op);
}

void machine_assign(struct machine *machine, const struct agent_guest_setup_params *setup,
                    struct op *op)
{
    struct agent_guest_setup_params draft = *setup;

    draft.entropy = (struct hutch_bytes){(char[ENTROPY_SIZE]){0}, ENTROPY_SIZE};
    machine->setup = rpc_value_copy(&rpc_type_guest_setup_params, &draft);
    begin(machine, PLAN(assign_steps), op);
}

void machine_destroy(struct machine *machine, const struct error *why, struct op *op)
{
    remember_why(machine, why);
    machine->destroying = true;
    machine->waiter = op;
    if (op_busy(&machine->op))
        op_cancel(&machine->op, why);
    else
        op_undo(&machine->op, PLAN(restore_steps), on_destroyed);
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

static void init(struct machine *machine, struct host *host)
{
    static const struct link_hooks hooks = {
        .dial = dial,
        .on_up = on_link_up,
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
    machine->vmm.size = size;
    machine->on_failure = on_failure;
    machine->owner = owner;
    return machine;
}

struct machine *machine_adopt(struct host *host, const char *id, const char *backend)
{
    struct machine *machine = mem_new(struct machine);
    struct error err;
    int result = vmm_adopt(&machine->vmm, &host->vmm, id, backend, &err);

    init(machine, host);
    if (result < 0) {
        (void)error_set(&err, HUTCH_ERR_SANDBOX_FAILED,
                        "its virtual machine ended while no daemon was running (%s)", err.message);
        remember_why(machine, &err);
    }
    return machine;
}

void machine_resume(struct machine *machine)
{
    if (machine->why) {
        machine->on_failure(machine->owner, machine->why);
        return;
    }
    vmm_watch(&machine->vmm);
    link_connect(&machine->link);
    start_heartbeat(machine);
}

void machine_free(struct machine *machine, const struct error *why)
{
    if (!machine)
        return;
    let_go(machine, why);
    vmm_fini(&machine->vmm);
    rpc_value_free(machine->setup);
    free(machine->why);
    free(machine);
}
