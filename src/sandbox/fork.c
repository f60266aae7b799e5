#include "sandbox/fork.h"

#include "base/mem.h"
#include "sandbox/capture.h"
#include "sandbox/create.h"
#include "sandbox/ending.h"
#include "sandbox/lineage.h"
#include "sandbox/row.h"

/* An empty list was given; an absent one was not. */
#define given_or(list, inherited) ((list).items ? (list) : (inherited))

static void finish(struct fork *fork)
{
    auto_free struct fork_child *children = fork->children;
    struct snapshot *snapshot = fork->snapshot;
    struct host *host = fork->host;
    struct error failure = fork->failure;

    for (size_t i = 0; i < fork->count; i++)
        list_remove(&children[i].gone.node);
    if (snapshot)
        lineage_collect(host, snapshot->info->id);
    fork->done(fork, failure.code ? &failure : NULL);
    snapshot_release(snapshot);
}

/* The next daemon would destroy a provisional child. The rows share a transaction. */
static void set_provisional(struct fork *fork, bool provisional)
{
    for (size_t i = 0; i < fork->count; i++) {
        struct sandbox *child = fork->children[i].sandbox;

        if (child && child->row->provisional != provisional) {
            child->row->provisional = provisional;
            sandbox_save(child);
        }
    }
}

static void give_up(struct fork *fork, const struct error *why)
{
    if (fork->failure.code)
        return;
    fork->failure = *why;
    list_remove(&fork->confirmed.node);
    set_provisional(fork, true);
    for (size_t i = 0; i < fork->count; i++) {
        struct fork_child *child = &fork->children[i];

        /* One that is telling us of its failure is about to be freed. */
        if (child->sandbox && (list_linked(&child->started.node) ||
                               child->sandbox->info->state != HUTCH_STATE_CREATING))
            sandbox_destroy(child->sandbox, fork->actor.caller, "cancelled");
    }
}

static void on_confirmed(struct store_waiter *waiter, const struct error *err)
{
    struct fork *fork = container_of(waiter, struct fork, confirmed);

    if (err)
        give_up(fork, err);
    else
        finish(fork);
}

static void finish_if_due(struct fork *fork)
{
    if (fork->failure.code && fork->living == 0) {
        finish(fork);
    } else if (!fork->failure.code && fork->starting == 0) {
        set_provisional(fork, false);
        fork->confirmed.done = on_confirmed;
        store_wait(fork->host->store, &fork->confirmed);
    }
}

static void on_started(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                       const struct error *err)
{
    struct fork *fork = container_of(waiter, struct fork_child, started)->fork;

    fork->starting--;
    if (err)
        give_up(fork, err);
    finish_if_due(fork);
}

static void on_gone(struct sandbox_waiter *waiter, struct sandbox *sandbox, const struct error *err)
{
    struct fork_child *child = container_of(waiter, struct fork_child, gone);

    child->sandbox = NULL;
    child->fork->living--;
    give_up(child->fork, ending_why(sandbox));
    finish_if_due(child->fork);
}

static void bear(struct fork *fork, struct fork_child *child,
                 const struct hutch_sandbox_create_params *params)
{
    uint64_t due_us = host_due_us(fork->host, (size_t)(child - fork->children));
    struct error err;

    *child = (struct fork_child){sandbox_create(fork->host, fork->actor, params, due_us, &err),
                                 fork,
                                 {on_started},
                                 {on_gone}};
    if (!child->sandbox) {
        give_up(fork, &err);
        return;
    }
    child->sandbox->row->provisional = true;
    list_append(&child->sandbox->started, &child->started.node);
    list_append(&child->sandbox->gone, &child->gone.node);
    fork->starting++;
    fork->living++;
}

/* The parent's rules and grants are read now, and never from the snapshot. */
static void bear_all(struct fork *fork, const struct sandbox *parent)
{
    const struct hutch_sandbox_fork_params *wanted = fork->params;
    const struct hutch_sandbox *info = parent->info;
    auto_buf struct buf scratch = {0};
    struct hutch_sandbox_create_params params = {
        .snapshot = fork->snapshot->info->id,
        .labels = given_or(wanted->labels, info->labels),
        .env = wanted->env,
        .ttl_ms = wanted->ttl_ms ?: info->ttl_ms,
        .on_expiry = wanted->on_expiry ?: info->on_expiry,
        .idle = wanted->idle ?: info->idle,
        .checkpoints = {info->checkpoints.items, info->checkpoints.count},
        .ephemeral = wanted->ephemeral || info->ephemeral,
        .wait_ms = wanted->wait_ms,
        .allow = given_or(wanted->allow, parent->policy->allow),
        .deny = given_or(wanted->deny, parent->policy->deny),
        .secrets = given_or(wanted->secrets, grants_describe(parent, &scratch)),
    };

    if (wanted->checkpoints.items) {
        params.checkpoints.items = wanted->checkpoints.items;
        params.checkpoints.count = wanted->checkpoints.count;
    }
    for (size_t i = 0; i < fork->count && !fork->failure.code; i++) {
        params.name = wanted->names.count ? wanted->names.items[i] : NULL;
        bear(fork, &fork->children[i], &params);
    }
}

static void on_taken(struct task *task, const struct error *err)
{
    struct fork *fork = container_of(task, struct fork, task);

    if (err) {
        give_up(fork, err);
    } else {
        fork->snapshot = snapshot_hold(task->snapshot);
        bear_all(fork, task->sandbox);
    }
    finish_if_due(fork);
}

int fork_start(struct fork *fork, struct sandbox *parent, struct error *err)
{
    const struct hutch_sandbox_fork_params *params = fork->params;

    fork->count = params->count ?: params->names.count ?: 1;
    if (params->names.count && params->names.count != fork->count)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%zu names were given for %zu copies",
                         params->names.count, fork->count);
    if (host_check_open(parent->host, err) < 0 || tasks_check_room(parent, err) < 0)
        return -1;
    fork->host = parent->host;
    fork->children = mem_zalloc(fork->count * sizeof *fork->children);
    fork->task = (struct task){&task_snapshot, on_taken, fork->actor.caller, "requested",
                               .purpose = HUTCH_SNAPSHOT_KIND_FORK};
    task_submit(&fork->task, parent);
    return 0;
}

void fork_cancel(struct fork *fork, const struct error *why)
{
    give_up(fork, why);
    if (task_is_pending(&fork->task))
        task_cancel(&fork->task, why);
}
