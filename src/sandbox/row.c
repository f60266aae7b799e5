#include "sandbox/row.h"

#include "rpc/value.h"
#include "sandbox/revive.h"

static struct stored_heritage heritage_of(const struct sandbox *sandbox, struct buf *scratch)
{
    struct stored_heritage heritage = {
        .defaults = sandbox->defaults,
        .authority = sandbox->machine ? sandbox->machine->authority : NULL,
        .grants = sandbox->grants,
    };

    network_list_pins(sandbox, &heritage, scratch);
    return heritage;
}

struct stored_heritage *sandbox_heritage(const struct sandbox *sandbox)
{
    auto_buf struct buf scratch = {0};
    struct stored_heritage heritage = heritage_of(sandbox, &scratch);

    return rpc_value_copy(&rpc_type_heritage, &heritage);
}

void sandbox_save(struct sandbox *sandbox)
{
    const struct machine *machine = sandbox->reviving ? sandbox->machine : sandbox->on_record;
    auto_buf struct buf scratch = {0};
    struct stored_heritage heritage = heritage_of(sandbox, &scratch);
    struct stored_sandbox_row row = *sandbox->row;
    struct hutch_sandbox info = *sandbox->info;

    if (info.state == HUTCH_STATE_DESTROYING ||
        (info.state == HUTCH_STATE_CREATING && !sandbox->reviving))
        return;
    if (sandbox->reviving && sandbox->task)
        revive_describe(sandbox->task, &info);
    if (sandbox->reviving) {
        info.state = HUTCH_STATE_RUNNING;
        info.backend = machine->manifest->backend;
        info.isolation = machine->manifest->isolation;
        info.failure = NULL;
        info.held = false;
    }
    info.parent = sandbox->next_parent ?: info.parent;
    info.operation = info.problem = NULL;
    row.sandbox = &info;
    row.machine = machine ? machine->vmm.id : NULL;
    row.manifest = machine ? machine->manifest : NULL;
    row.authority = machine ? machine->authority : NULL;
    row.resting = sandbox->resting && !sandbox->reviving ? sandbox->resting->info->id : NULL;
    row.allow = sandbox->policy->allow;
    row.deny = sandbox->policy->deny;
    row.grants = sandbox->grants;
    row.defaults = sandbox->defaults;
    row.pins.items = heritage.pins.items;
    row.pins.count = heritage.pins.count;
    store_put(sandbox->host->store, STORE_SANDBOXES, info.id, sandbox_actor(sandbox, info.caller),
              &row);
}

static void on_stored(struct store_waiter *waiter, const struct error *err)
{
    op_done(&container_of(waiter, struct sandbox, recorded)->op, err);
}

void sandbox_await_store(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    sandbox->recorded.done = on_stored;
    store_wait(sandbox->host->store, &sandbox->recorded);
}

void sandbox_record(struct op *op)
{
    sandbox_save(sandbox_of(op));
    sandbox_await_store(op);
}

struct sandbox *sandbox_load(struct host *host, struct stored_sandbox_row *row)
{
    struct sandbox *sandbox = sandbox_new(host, row, network_load_policy(host, row));

    sandbox->defaults =
        rpc_value_copy(&rpc_type_defaults, row->defaults ?: &(struct stored_defaults){0});
    sandbox->uses.changed = true;
    return sandbox;
}
