/* The logs of sandboxes that failed. They outlast the sandbox, and the daemon, for a set time. */
#pragma once

#include "rpc/schema.h"
#include "store/store.h"

#define POSTMORTEMS_MAX 128

struct postmortems {
    struct host *host;
    struct stored_postmortem_row *rows[POSTMORTEMS_MAX]; /* oldest first */
    size_t count;
    ev_timer expiry;
};

void postmortems_init(struct postmortems *postmortems, struct host *host);
int postmortems_load(struct postmortems *postmortems, struct error *err);
void postmortems_fini(struct postmortems *postmortems);

/* Soon after this, those that have been kept for long enough are dropped. */
void postmortems_review(struct postmortems *postmortems);

/* `logs` must have a failure, and is copied. */
void postmortems_add(struct postmortems *postmortems, const struct hutch_sandbox *sandbox,
                     const struct hutch_logs *logs);

/* The newest of the tenant's with that id or name, or NULL. It lasts until the loop next runs. */
const struct hutch_logs *postmortems_find(const struct postmortems *postmortems, const char *tenant,
                                          const char *sandbox);
