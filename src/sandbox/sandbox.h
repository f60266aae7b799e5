/*
 * A sandbox: an identity, an owner, a row in the database and, unless it is suspended, a machine.
 *
 *     creating --> running <--> paused --> suspended --> running
 *                     |            |           |
 *                     `--------> failed <------'         (and any of them --> destroying)
 *
 * One table of steps creates it, and the same table, undone, destroys it; so a destroy that comes
 * in the middle of a create only has to cancel it. One that fails undoes all of the table but its
 * row. Everything in between is a task (task.h). They all share one op, and whenever that comes to
 * rest, sandbox_settle() decides what it does next.
 */
#pragma once

#include "sandbox/checkpoints.h"
#include "sandbox/expiry.h"
#include "sandbox/grants.h"
#include "sandbox/host.h"
#include "sandbox/idle.h"
#include "sandbox/network.h"
#include "sandbox/use.h"

/* Called exactly once, from the loop, unless it is unlinked first. The sandbox may not be kept. */
struct sandbox_waiter {
    void (*done)(struct sandbox_waiter *waiter, struct sandbox *sandbox, const struct error *err);
    struct list node;
};

struct sandbox {
    struct hutch_sandbox *info; /* in `row` */
    struct stored_sandbox_row *row;
    struct machine *machine;  /* its link is for those who have a use (use.h) */
    struct snapshot *resting; /* a hold on what it will wake from, while it is suspended */
    struct policy *policy;
    struct stored_grant_list *grants;
    struct stored_defaults *defaults;
    struct egress *egress;  /* while its machine has a network */
    struct list owner_node; /* for the connection that an ephemeral sandbox ends with */
    struct list started;    /* waiters for the end of `creating` */
    struct list gone;       /* waiters for the end of `destroying` */

    struct host *host;
    struct list node;
    struct op op;
    struct holding holding;
    struct claim claim;
    struct ending *ending;
    struct meter *meter; /* once it has run */
    struct store_waiter recorded;
    const struct machine *on_record; /* the one that its row names */
    bool reviving;                   /* its row is to say that `machine` runs */
    const char *next_parent;         /* its row is to name this snapshot, not yet listed */

    struct list tasks; /* in order, the current one included */
    struct task *task;
    ev_idle turn; /* never started, only fed */
    struct uses uses;
    struct idle idle;
    struct checkpoints checkpoints;
    struct expiry expiry;

    /* What `info` points to. */
    char parent[ID_SIZE], recovered_from[ID_SIZE];
    struct hutch_recovery recovery;
    char *problem;

    /* While it is being created. */
    struct hutch_sandbox_create_params *params;
    struct image *image;
    struct template_use template_use;
    struct snapshot *origin;
    uint64_t began_us;
    bool second_try;
};

/* Fails, saying why, unless it is running or asleep. */
int sandbox_check_alive(const struct sandbox *sandbox, struct error *err);

/* Whether it is running or paused. */
bool sandbox_has_machine(const struct sandbox *sandbox);

/* The result lasts until the loop next runs. */
struct hutch_logs sandbox_logs(struct sandbox *sandbox);

/* Changes its timers, and queues its row. */
int sandbox_update(struct sandbox *sandbox, const char *caller,
                   const struct hutch_sandbox_update_params *params, struct error *err);

/* For this folder. */

/* What it counts for against quotas in any state. Its claim counts its machine. */
#define SANDBOX_AMOUNTS(info)                                                                      \
    (uint64_t[QUOTAS])                                                                             \
    {                                                                                              \
        [QUOTA_SANDBOXES] = 1, [QUOTA_DISK] = (info)->disk_mib * MiB                               \
    }

/* Sets its timers anew, after a change to what they depend on. */
void sandbox_review(struct sandbox *sandbox);

/* Takes the row and the policy. */
struct sandbox *sandbox_new(struct host *host, struct stored_sandbox_row *row,
                            struct policy *policy);

/* Leaves a machine that it still has running. Its tasks and calls fail with `why`. */
void sandbox_free(struct sandbox *sandbox, const struct error *why);

/* Nothing leads out of `destroying`, though a task that was too far along to cancel may try. */
void sandbox_enter(struct sandbox *sandbox, enum hutch_state state);
void sandbox_settle(struct sandbox *sandbox);

/* Ends the op's step when its machine has been given its identity. */
void sandbox_assign(struct sandbox *sandbox, struct op *op);

/* Once the row that `reviving` made has been committed: makes the sandbox what that says. */
void sandbox_run(struct sandbox *sandbox);

/* Frees a machine that has been destroyed. */
void sandbox_drop_machine(struct sandbox *sandbox);

void sandbox_set_parent(struct sandbox *sandbox, const char *snapshot);
void sandbox_answer(struct sandbox *sandbox, struct list *waiters, const struct error *err);

/* Tells the event stream what a task has done. */
void sandbox_announce(const struct task *task, const char *kind);

/* Keeps, or clears, the failure of a task that no caller is waiting for. */
void sandbox_note_problem(const struct task *task, const struct error *err);

/* Sets one of its timers for a Unix time, or stops it if that is 0. */
void sandbox_arm(struct sandbox *sandbox, ev_timer *timer, uint64_t at_ms);

static inline struct sandbox *sandbox_of(struct op *op)
{
    return container_of(op, struct sandbox, op);
}

static inline struct vmm_size sandbox_size(const struct sandbox *sandbox)
{
    return (struct vmm_size){sandbox->info->cpus, sandbox->info->memory_mib,
                             sandbox->info->disk_mib};
}

static inline struct actor sandbox_actor(const struct sandbox *sandbox, const char *caller)
{
    return (struct actor){sandbox->info->tenant, caller};
}
