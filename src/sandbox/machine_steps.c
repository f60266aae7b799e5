#include "sandbox/machine_steps.h"

#include "base/clock.h"
#include "base/fs.h"
#include "image/disk.h"
#include "rpc/value.h"
#include "sandbox/host.h"

/* Generous, since a deadline is for a machine that is stuck, not for a host that is busy. */
#define VMM_TIMEOUT_MS 30000
#define AGENT_TIMEOUT_MS 30000
#define BOOT_TIMEOUT_MS 120000
#define SAVE_TIMEOUT_MS 600000
/* After these a guest is stopped as it is. The agent gives its processes 2 s. */
#define FREEZE_PATIENCE_MS 4000
#define SYNC_PATIENCE_MS 15000

static struct vmm *vmm_of(struct op *op)
{
    return &machine_of(op)->vmm;
}

static void start_heartbeat(struct machine *machine)
{
    const struct host *host = machine->host;

    heartbeat_start(&machine->heartbeat,
                    engine_seconds(&host->engine, host->settings->heartbeat_ms));
}

static void take_turn(struct op *op)
{
    struct machine *machine = machine_of(op);

    if (machine->host->restores_allowed == 0) {
        list_insert_by(&machine->host->restores_waiting, machine, struct machine, turn, due_us);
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

void machine_pass_turn(struct machine *machine)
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
    if (vmm_of(op)->snapshot)
        return 0;
    return disk_create(vmm_disk_path(vmm_of(op)), vmm_of(op)->size.disk_mib, err);
}

static int make_slot(struct op *op, struct error *err)
{
    return slot_create(&machine_of(op)->slot, vmm_of(op)->uid, err);
}

static int remove_slot(struct op *op, struct error *err)
{
    return slot_destroy(&machine_of(op)->slot, err);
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

void machine_let_go(struct machine *machine, const struct error *why)
{
    heartbeat_stop(&machine->heartbeat);
    link_fini(&machine->link, why);
    vmm_unwatch(&machine->vmm);
}

static void unload(struct op *op)
{
    machine_let_go(machine_of(op), machine_of(op)->why ?: &op->err);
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
    heartbeat_stop(&machine_of(op)->heartbeat);
    machine_of(op)->paused = true;
    machine_of(op)->paused_at_us = clock_steady_us();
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

/* The guest chooses the code, and callers would take most of them for news of their own call. */
static void on_answer(void *op, const struct error *err, const void *result)
{
    struct error refusal;

    if (err && !machine_of(op)->link.peer.closed) {
        (void)error_set(&refusal, HUTCH_ERR_SANDBOX_FAILED, "the guest says: %s", err->message);
        err = &refusal;
    }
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

void machine_on_link_up(struct link *link)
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

static void trust(struct op *op)
{
    auto_value struct agent_guest_trust_params *params = take_ptr(machine_of(op)->trust);

    if (params)
        ask(op, &rpc_method_guest_trust, params);
    else
        op_done(op, NULL);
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

static void forget_freeze(struct op *op)
{
    ev_timer_stop(op->engine->loop, &machine_of(op)->patience);
    forget_request(op);
}

static void on_frozen(void *op, const struct error *err, const void *result)
{
    const struct agent_guest_freeze_result *answer = result;

    ev_timer_stop(machine_of(op)->host->loop, &machine_of(op)->patience);
    machine_of(op)->frozen = answer && answer->frozen;
    op_done(op, NULL);
}

static void on_patience_lost(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct op *op = &container_of(watcher, struct machine, patience)->op;

    forget_request(op);
    on_frozen(op, NULL, NULL);
}

/* Whatever the guest says or leaves unsaid, this succeeds: it has no veto on being stopped. */
static void ask_to_freeze(struct op *op, bool sync, unsigned patience_ms)
{
    struct machine *machine = machine_of(op);
    struct error err;

    link_connect(&machine->link);
    ev_timer_init(&machine->patience, on_patience_lost, engine_seconds(op->engine, patience_ms), 0);
    ev_timer_start(op->engine->loop, &machine->patience);
    if (rpc_request(&machine->link.peer, &rpc_method_guest_freeze,
                    &(struct agent_guest_freeze_params){sync}, on_frozen, op, &machine->request,
                    &err) < 0)
        on_frozen(op, &err, NULL);
}

static void freeze(struct op *op)
{
    ask_to_freeze(op, false, FREEZE_PATIENCE_MS);
}

static void freeze_and_sync(struct op *op)
{
    ask_to_freeze(op, true, SYNC_PATIENCE_MS);
}

static void on_thawed(void *arg, const struct error *err, const void *result)
{
}

/* The link keeps its order, so nothing that follows can overtake this. */
static void thaw(struct op *op)
{
    struct machine *machine = machine_of(op);
    struct agent_guest_thaw_params params = {clock_read_ns(CLOCK_REALTIME)};
    struct error err;
    int result = rpc_request(&machine->link.peer, &rpc_method_guest_thaw, &params, on_thawed, NULL,
                             NULL, &err);

    link_connect(&machine->link);
    start_heartbeat(machine);
    op_done(op, result < 0 ? &err : NULL);
}

/* clang-format off */
static const struct step boot_steps[] = {
    {"jail",   .work = make_jail, .undo_work = remove_jail},
    {"disk",   .work = make_disk},
    {"slot",   .work = make_slot, .undo_work = remove_slot},
    {"limits", .work = limit},
    {"spawn",  .work = spawn, .undo_work = kill_vmm},
    {"load",   .run = load,   .cancel = forget_command,  .timeout_ms = VMM_TIMEOUT_MS, .undo = unload},
    {"seal",   .work = seal},
    {"resume", .run = resume, .cancel = forget_command,  .timeout_ms = VMM_TIMEOUT_MS},
    {"boot",   .run = greet,  .cancel = forget_greeting, .timeout_ms = BOOT_TIMEOUT_MS},
    {"trust",  .run = trust,  .cancel = forget_request,  .timeout_ms = AGENT_TIMEOUT_MS},
};

static const struct step restore_steps[] = {
    {"turn",   .run = take_turn, .cancel = leave_line},
    {"jail",   .work = make_jail, .undo_work = remove_jail},
    {"slot",   .work = make_slot, .undo_work = remove_slot},
    {"limits", .work = limit},
    {"spawn",  .work = spawn, .undo_work = kill_vmm},
    {"load",   .run = load,   .cancel = forget_command,  .timeout_ms = VMM_TIMEOUT_MS, .undo = unload},
    {"seal",   .work = seal},
    {"resume", .run = resume, .cancel = forget_command,  .timeout_ms = VMM_TIMEOUT_MS},
    {"agent",  .run = greet,  .cancel = forget_greeting, .timeout_ms = AGENT_TIMEOUT_MS},
    {"trust",  .run = trust,  .cancel = forget_request,  .timeout_ms = AGENT_TIMEOUT_MS},
};

static const struct step save_steps[] = {
    {"quiesce", .run = quiesce,  .cancel = forget_request, .timeout_ms = AGENT_TIMEOUT_MS},
    {"hang up", .run = hang_up},
    {"pause",   .run = pause_vm, .cancel = forget_command, .timeout_ms = VMM_TIMEOUT_MS},
    {"save",    .run = save,     .cancel = forget_command, .timeout_ms = BOOT_TIMEOUT_MS},
    {"export",  .work = export},
};

static const struct step warm_steps[] = {
    {"warm",  .run = warm,     .cancel = forget_request, .timeout_ms = AGENT_TIMEOUT_MS},
    {"pause", .run = pause_vm, .cancel = forget_command, .timeout_ms = VMM_TIMEOUT_MS},
};

static const struct step assign_steps[] = {
    {"resume", .run = resume, .cancel = forget_command, .timeout_ms = VMM_TIMEOUT_MS},
    {"setup",  .run = set_up, .cancel = forget_request, .timeout_ms = AGENT_TIMEOUT_MS},
};

static const struct step rest_steps[] = {
    {"pause", .run = pause_vm, .cancel = forget_command, .timeout_ms = VMM_TIMEOUT_MS},
};

static const struct step pause_steps[] = {
    {"freeze", .run = freeze,   .cancel = forget_freeze},
    {"pause",  .run = pause_vm, .cancel = forget_command, .timeout_ms = VMM_TIMEOUT_MS},
};

static const struct step halt_steps[] = {
    {"resume",  .run = resume,          .cancel = forget_command, .timeout_ms = VMM_TIMEOUT_MS},
    {"freeze",  .run = freeze_and_sync, .cancel = forget_freeze},
    {"hang up", .run = hang_up},
    {"pause",   .run = pause_vm,        .cancel = forget_command, .timeout_ms = VMM_TIMEOUT_MS},
};

static const struct step dump_steps[] = {
    {"save", .run = save, .cancel = forget_command, .timeout_ms = SAVE_TIMEOUT_MS},
};

static const struct step proceed_steps[] = {
    {"resume", .run = resume, .cancel = forget_command, .timeout_ms = VMM_TIMEOUT_MS},
    {"thaw",   .run = thaw},
};
/* clang-format on */

const struct plan machine_boot_plan = {boot_steps, ARRAY_SIZE(boot_steps), "machine.boot"};
const struct plan machine_restore_plan = {restore_steps, ARRAY_SIZE(restore_steps),
                                          "machine.restore", "machine.destroy"};
const struct plan machine_save_plan = {save_steps, ARRAY_SIZE(save_steps), "machine.save"};
const struct plan machine_warm_plan = {warm_steps, ARRAY_SIZE(warm_steps), "machine.warm"};
const struct plan machine_rest_plan = {rest_steps, ARRAY_SIZE(rest_steps), "machine.rest"};
const struct plan machine_pause_plan = {pause_steps, ARRAY_SIZE(pause_steps), "machine.pause"};
const struct plan machine_halt_plan = {halt_steps, ARRAY_SIZE(halt_steps), "machine.halt"};
const struct plan machine_dump_plan = {dump_steps, ARRAY_SIZE(dump_steps), "machine.dump"};
const struct plan machine_proceed_plan = {proceed_steps, ARRAY_SIZE(proceed_steps),
                                          "machine.proceed"};
const struct plan machine_assign_plan = {assign_steps, ARRAY_SIZE(assign_steps), "machine.assign"};
