#include "sandbox/create.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/encode.h"
#include "rpc/value.h"
#include "sandbox/ending.h"
#include "sandbox/request.h"
#include "sandbox/row.h"
#include "sandbox/usage.h"

static bool is_cold(const struct sandbox *sandbox)
{
    return sandbox->origin && (sandbox->params->cold || sandbox->origin->info->disk_only);
}

static int find_image(struct op *op, struct error *err)
{
    struct sandbox *sandbox = sandbox_of(op);

    if (sandbox->origin)
        return snapshot_check(sandbox->origin, !is_cold(sandbox), err);
    sandbox->image = image_find(sandbox->host->settings->state_dir, sandbox->info->tenant,
                                sandbox->info->image, err);
    if (sandbox->image && sandbox->params->no_start)
        sandbox->image->start = NULL;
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

static struct machine *take_spare(struct sandbox *sandbox)
{
    struct pools *pools = &sandbox->host->pools;

    if (!sandbox->origin && sandbox->image->start != sandbox->image->info->config->start)
        return NULL;
    if (!sandbox->origin)
        return pools_take(pools, sandbox->info->tenant, sandbox->image, sandbox_size(sandbox));
    if (is_cold(sandbox) == sandbox->origin->info->disk_only)
        return pools_take_from(pools, sandbox->origin);
    return NULL;
}

static void try_pool(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    if (!sandbox->second_try && !sandbox->params->no_pool)
        sandbox->machine = take_spare(sandbox);
    if (sandbox->machine) {
        sandbox->machine->on_failure = ending_on_machine_failure;
        sandbox->machine->owner = sandbox;
        sandbox->info->source = HUTCH_SOURCE_POOL;
    }
    op_done(op, NULL);
}

static void destroy_machine(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    if (sandbox->machine)
        machine_destroy(sandbox->machine, ending_why(sandbox), op);
    else
        op_done(op, NULL);
}

static void acquire_template(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    if (sandbox->machine || sandbox->origin)
        op_done(op, NULL);
    else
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
    sandbox->info->source =
        sandbox->template_use.booted || is_cold(sandbox) ? HUTCH_SOURCE_BOOT : HUTCH_SOURCE_RESTORE;
    sandbox->machine =
        machine_new(sandbox->host, sandbox_size(sandbox), ending_on_machine_failure, sandbox);
    sandbox->machine->due_us = sandbox->claim.due_us;
    if (sandbox->origin)
        machine_start_snapshot(sandbox->machine, sandbox->origin, is_cold(sandbox), op);
    else
        machine_start_template(sandbox->machine, sandbox->image, &sandbox->template_use, op);
}

static void forget_machine(struct op *op)
{
    machine_forget(sandbox_of(op)->machine);
}

static void start_network(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);
    const struct stored_heritage *heritage =
        sandbox->origin ? sandbox->origin->row->heritage : NULL;
    struct error err;

    op_done(op, network_start(sandbox, heritage, &err) < 0 ? &err : NULL);
}

static void stop_network(struct op *op)
{
    network_stop(sandbox_of(op));
    op_done(op, NULL);
}

static void assign(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);
    const struct image *image = sandbox->image;
    const struct stored_defaults *beneath =
        image ? &(struct stored_defaults){image->env, image->user, image->cwd}
              : sandbox->origin->row->heritage->defaults;
    struct error err;

    rpc_value_free(sandbox->defaults);
    sandbox->defaults = request_defaults(sandbox->params, beneath, &err);
    if (sandbox->defaults)
        sandbox_assign(sandbox, op);
    else
        op_done(op, &err);
}

static void record(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    sandbox->info->start_us = clock_steady_us() - sandbox->began_us;
    sandbox->row->used_ms = clock_unix_ms();
    expiry_set(sandbox, sandbox->params->ttl_ms);
    sandbox->reviving = true;
    sandbox_record(op);
}

static void erase(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);

    sandbox->reviving = false;
    store_delete(sandbox->host->store, STORE_SANDBOXES, sandbox->info->id);
    sandbox_await_store(op);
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
    return PLAN(steps, "create", "destroy");
}

struct plan create_plan_of_machine(void)
{
    return (struct plan){steps, ARRAY_SIZE(steps) - 1, "create", "destroy"};
}

/* Outcomes. */

static bool is_refusal(const struct sandbox *sandbox, const struct error *cause)
{
    return (!sandbox->machine && !sandbox->template_use.entry) ||
           cause->code == HUTCH_ERR_TOO_LARGE;
}

static const char *failed_step(const struct sandbox *sandbox)
{
    const struct hutch_logs *build = sandbox->template_use.logs;
    const char *step = build              ? build->failure->step
                       : sandbox->machine ? sandbox->machine->failed_step
                                          : NULL;

    return step ?: sandbox->op.failed_step;
}

/* A spare may have died while it waited; and see deserves_second_boot() in template.c. */
static bool deserves_second_try(const struct sandbox *sandbox)
{
    const struct machine *machine = sandbox->machine;

    return machine && machine->failed_step && !sandbox->second_try &&
           (sandbox->info->source == HUTCH_SOURCE_POOL || machine->vmm.panicked);
}

static void open_for_business(struct sandbox *sandbox)
{
    struct hutch_sandbox *info = sandbox->info;

    sandbox_run(sandbox);
    sandbox->uses.changed = info->origin != NULL;
    histogram_add(&sandbox->host->creates[info->source], info->start_us * 1000);
    events_emit(&sandbox->host->events, "sandbox.created", sandbox_actor(sandbox, info->caller),
                info->id, "name", info->name, "image", info->image, "snapshot", info->origin,
                "source", rpc_enum_name(&rpc_enum_source, info->source), "machine",
                sandbox->machine->vmm.id, "start_us", log_number(info->start_us));
    if (sandbox->policy->count > 0)
        network_announce(sandbox, info->caller);
    if (sandbox->grants->all.count > 0)
        grants_announce(sandbox, info->caller);
    usage_start(sandbox, "started");
    sandbox_answer(sandbox, &sandbox->started, NULL);
    /* Unless a waiter has had it destroyed. */
    if (!op_busy(&sandbox->op))
        sandbox_settle(sandbox);
}

static void on_created(struct op *op, const struct error *cause)
{
    struct sandbox *sandbox = sandbox_of(op);
    struct hutch_sandbox *info = sandbox->info;
    bool cancelled = info->state == HUTCH_STATE_DESTROYING;
    struct error err = *ending_why(sandbox);

    if (cause && !cancelled && deserves_second_try(sandbox)) {
        log_warn(info->source == HUTCH_SOURCE_POOL ? "pooled machine failed" : "guest panicked",
                 "machine", sandbox->machine->vmm.id, "error", cause->message);
        sandbox_drop_machine(sandbox);
        template_release(&sandbox->template_use, cause);
        sandbox->template_use = (struct template_use){0};
        image_free(take_ptr(sandbox->image));
        sandbox->second_try = true;
        op_start(op, create_plan(), on_created);
        return;
    }
    if (cause && !cancelled && !is_refusal(sandbox, cause))
        ending_fail_start(sandbox, failed_step(sandbox), cause, &err);
    template_release(&sandbox->template_use, cancelled ? NULL : cause);
    snapshot_release(take_ptr(sandbox->origin));
    sandbox->host->sandboxes.creating_weight -= request_weight(sandbox->params);
    sandbox->holding.tenant->creating_weight -= request_weight(sandbox->params);
    rpc_value_free(take_ptr(sandbox->params));
    image_free(take_ptr(sandbox->image));
    if (!cause) {
        open_for_business(sandbox);
        return;
    }
    sandbox_answer(sandbox, &sandbox->started, &err);
    sandbox_free(sandbox, &err);
}

/* Requests. */

static struct sandbox *repeat(struct sandbox *sandbox,
                              const struct hutch_sandbox_create_params *params, struct error *err)
{
    char digest[DIGEST_SIZE];

    request_digest(params, digest);
    if (text_equal(digest, sandbox->row->request_digest))
        return sandbox->info->failure && sandbox_check_alive(sandbox, err) < 0 ? NULL : sandbox;
    (void)error_set(err, HUTCH_ERR_CONFLICT,
                    "the idempotency key made sandbox %s, from other parameters",
                    sandbox->info->id);
    return NULL;
}

struct sandbox *sandbox_create(struct host *host, struct actor actor,
                               const struct hutch_sandbox_create_params *params, uint64_t due_us,
                               struct error *err)
{
    const char *key = params->idempotency_key;
    struct sandbox *sandbox = key ? registry_find_key(&host->sandboxes, actor.tenant, key) : NULL;
    auto_value struct stored_sandbox_row *row = NULL;
    struct policy *policy;

    if (sandbox)
        return repeat(sandbox, params, err);
    row = request_row(host, actor, params, err);
    policy =
        row ? network_parse_policy(host, actor.tenant, params->allow, params->deny, err) : NULL;
    if (!policy)
        return NULL;

    sandbox = sandbox_new(host, take_ptr(row), policy);
    sandbox->params = rpc_value_copy(&rpc_type_sandbox_create_params, params);
    if (sandbox->info->origin)
        sandbox->origin = snapshot_hold(snapshots_get(&host->snapshots, sandbox->info->origin));
    host->sandboxes.creating_weight += request_weight(params);
    sandbox->holding.tenant->creating_weight += request_weight(params);
    sandbox->claim.due_us = due_us;
    sandbox->began_us = clock_steady_us();
    op_start(&sandbox->op, create_plan(), on_created);
    return sandbox;
}
