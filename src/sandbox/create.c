#include "sandbox/create.h"

#include "base/clock.h"
#include "base/mem.h"
#include "sandbox/usage.h"

static int find_image(struct op *op, struct error *err)
{
    struct sandbox *sandbox = sandbox_of(op);

    sandbox->image = image_find(sandbox->host->settings->state_dir, sandbox->info->tenant,
                                sandbox->info->image, err);
    return sandbox->image ? 0 : -1;
}

static void admit(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    capacity_request(&sandbox->host->capacity, &sandbox->claim, sandbox_size(sandbox),
                     sandbox->params->wait_ms, op);
}

static void forget_claim(struct op *op)
{
    capacity_release(&sandbox_of(op)->claim);
}

static void release_claim(struct op *op)
{
    forget_claim(op);
    op_done(op, NULL);
}

/* Pools and templates only ever offer what trusts the current one. */
static void note_authority(struct sandbox *sandbox)
{
    sandbox->row->authority = sandbox->host->egress.authorities.current->id;
}

static void try_pool(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    if (!sandbox->info->source)
        sandbox->machine = pools_take(&sandbox->host->pools, sandbox->image, sandbox_size(sandbox));
    if (sandbox->machine) {
        sandbox->machine->on_failure = sandbox_on_machine_failure;
        sandbox->machine->owner = sandbox;
        sandbox->info->source = HUTCH_SOURCE_POOL;
        note_authority(sandbox);
    }
    op_done(op, NULL);
}

static void destroy_machine(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    if (sandbox->machine)
        machine_destroy(sandbox->machine, sandbox_why(sandbox), op);
    else
        op_done(op, NULL);
}

static void acquire_template(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    if (sandbox->machine) {
        op_done(op, NULL);
        return;
    }
    note_authority(sandbox);
    template_acquire(&sandbox->host->templates, &sandbox->template_use, sandbox->image,
                     sandbox_size(sandbox), op);
}

static void forget_template(struct op *op)
{
    template_release(&sandbox_of(op)->template_use, NULL);
}

static void restore(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    if (sandbox->machine) {
        op_done(op, NULL);
        return;
    }
    sandbox->info->source = sandbox->template_use.booted ? HUTCH_SOURCE_BOOT : HUTCH_SOURCE_RESTORE;
    sandbox->machine =
        machine_new(sandbox->host, sandbox_size(sandbox), sandbox_on_machine_failure, sandbox);
    machine_start(sandbox->machine, sandbox->image->path, sandbox->template_use.folder, op);
}

static void forget_machine(struct op *op)
{
    machine_forget(sandbox_of(op)->machine);
}

static void start_network(struct op *op)
{
    struct error err;

    op_done(op, network_start(sandbox_of(op), &err) < 0 ? &err : NULL);
}

static void stop_network(struct op *op)
{
    network_stop(sandbox_of(op));
    op_done(op, NULL);
}

static void assign(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);
    const struct hutch_pairs layers[] = {sandbox->image->env, sandbox->params->env};
    auto_buf struct buf env = {0};
    struct agent_guest_setup_params setup = {
        .hostname = sandbox->info->id,
        .user = sandbox->image->user,
        .cwd = sandbox->image->cwd,
    };

    for (size_t i = 0; i < ARRAY_SIZE(layers); i++)
        buf_append(&env, layers[i].items, layers[i].count * sizeof(struct hutch_pair));
    setup.env = (struct hutch_pairs){(void *)env.data, env.size / sizeof(struct hutch_pair)};
    machine_assign(sandbox->machine, &setup, op);
}

static void on_recorded(struct store_waiter *waiter, const struct error *err)
{
    op_done(&container_of(waiter, struct sandbox, recorded)->op, err);
}

static void await_store(struct sandbox *sandbox)
{
    sandbox->recorded.done = on_recorded;
    store_wait(sandbox->host->store, &sandbox->recorded);
}

static void record(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    sandbox->row->machine = sandbox->machine->vmm.id;
    sandbox->info->start_us = clock_steady_us() - sandbox->began_us;
    if (sandbox->params->ttl_ms)
        sandbox->info->expires_ms = clock_unix_ms() + sandbox->params->ttl_ms;
    sandbox_save(sandbox);
    await_store(sandbox);
}

static void erase(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    store_delete(sandbox->host->store, STORE_SANDBOXES, sandbox->info->id);
    await_store(sandbox);
}

/*
 * The row comes last and goes first. So after a crash, a machine without a row is one that nobody
 * was told of, or that somebody asked to destroy.
 */
/* clang-format off */
static const struct step steps[] = {
    {"image",     .work = find_image},
    {"admission", .run = admit,            .cancel = forget_claim,    .undo = release_claim},
    {"pool",      .run = try_pool,                                    .undo = destroy_machine},
    {"template",  .run = acquire_template, .cancel = forget_template},
    {"restore",   .run = restore,          .cancel = forget_machine},
    {"network",   .run = start_network,                               .undo = stop_network},
    {"assign",    .run = assign,           .cancel = forget_machine,  .undo = usage_settle},
    {"record",    .run = record,                                      .undo = erase},
};
/* clang-format on */

struct plan create_plan(void)
{
    return PLAN(steps);
}

struct plan create_plan_of_machine(void)
{
    return (struct plan){steps, ARRAY_SIZE(steps) - 1};
}
