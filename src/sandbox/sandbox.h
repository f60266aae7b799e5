/*
 * A sandbox: a machine with an identity, an owner and a row in the database.
 *
 *     creating --> running --> failed
 *         \           |          /
 *          `---> destroying <---'
 *
 * One table of steps creates it, and the same table, undone, destroys it; so a destroy that comes
 * in the middle of a create only has to cancel it. A running sandbox that fails undoes all of the
 * table but its row.
 */
#pragma once

#include "sandbox/grants.h"
#include "sandbox/host.h"
#include "sandbox/network.h"

/* Called exactly once, from the loop, unless it is unlinked first. The sandbox may not be kept. */
struct sandbox_waiter {
    void (*done)(struct sandbox_waiter *waiter, struct sandbox *sandbox, const struct error *err);
    struct list node;
};

struct sandbox {
    struct hutch_sandbox *info; /* in `row` */
    struct stored_sandbox_row *row;
    struct machine *machine; /* its link takes calls while the state is `running` */
    struct policy *policy;
    struct stored_grant_list *grants;
    struct egress *egress;  /* while its machine has a network */
    struct list owner_node; /* for the connection that an ephemeral sandbox ends with */
    struct list started;    /* waiters for the end of `creating` */
    struct list gone;       /* waiters for the end of `destroying` */

    struct host *host;
    struct list node;
    struct op op;
    struct claim claim;
    ev_timer expiry;
    struct ending *ending;
    struct meter *meter; /* once it has run */

    /* While it is being created. */
    struct hutch_sandbox_create_params *params;
    struct image *image;
    struct template_use template_use;
    struct store_waiter recorded;
    uint64_t began_us;
};

/*
 * Begins to create one, or returns the one that has this idempotency key. If its state is
 * `creating`, the caller joins `started`.
 */
struct sandbox *sandbox_create(struct host *host, struct actor actor,
                               const struct hutch_sandbox_create_params *params, struct error *err);

/* Begins to destroy it, unless that has begun. `reason` is a literal, for the event. */
void sandbox_destroy(struct sandbox *sandbox, const char *caller, const char *reason);

/* At shutdown: destroys it, or frees it and leaves its machine running for the next daemon. */
void sandbox_stop(struct sandbox *sandbox, bool keep);

/* Fails, saying why, unless it is running. */
int sandbox_check_running(const struct sandbox *sandbox, struct error *err);

/* The result lasts until the loop next runs. */
struct hutch_logs sandbox_logs(struct sandbox *sandbox);

/* For recovery: takes a row, and later starts watching its machine. */
struct sandbox *sandbox_load(struct host *host, struct stored_sandbox_row *row);
void sandbox_resume(struct sandbox *sandbox);
