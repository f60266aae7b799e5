/*
 * Warm pools: machines of one image and size, or of one snapshot, restored, warmed and paused ahead
 * of time, so that a create only has to wake one. They fill in the background, within a budget that
 * all pools share, and give way to sandboxes. A machine that leaves a pool never returns.
 *
 * A fill can cost a boot, so a pool that keeps failing stops. Each create that it then misses earns
 * it one more try.
 */
#pragma once

#include "sandbox/machine.h"
#include "sandbox/template.h"
#include "store/store.h"

#define POOL_FAILURES_MAX 3

struct pool {
    struct hutch_pool info;

    struct pools *pools;
    struct snapshot *snapshot; /* a hold, if it is not a pool of an image */
    bool stock;                /* its image was, when it last filled */
    struct list node;
    struct list spares; /* filling or ready, oldest first */
    uint32_t count;
    bool standard; /* it is there because of the settings, not of a caller */
    ev_tstamp retry_at;
    uint32_t failures; /* of fills, in a row */
    struct error problem;
};

struct pools {
    struct host *host;
    struct list all;
    struct list leaving; /* spares that are being destroyed */
    ev_timer review;
    uint64_t hits, misses; /* of all pools, those that are gone included */
};

void pools_init(struct pools *pools, struct host *host);

/* Destroys them all. pools_idle() says when that is done. */
void pools_stop(struct pools *pools);
bool pools_idle(const struct pools *pools);

/* Soon after this, the pools grow or shrink to what there is room for. */
void pools_review(struct pools *pools);

/* Replaces every spare, since what they were made from is out of date. */
void pools_renew(struct pools *pools);

/* The tenant's own, or else if `stock` is set another's that has the stock image of that name. */
struct pool *pools_find(struct pools *pools, const char *tenant, const char *image,
                        struct vmm_size size, bool stock);
struct pool *pools_find_from(struct pools *pools, const struct snapshot *snapshot);

/* A size of 0 frees the pool. */
void pool_resize(struct pool *pool, uint32_t size);

/* Removes the pool of a snapshot that is being deleted, if it has one. */
void pools_forget(struct pools *pools, const struct snapshot *snapshot);

/* A pool of a stock image serves every tenant, and any other only its own. */
bool pool_serves(const struct pool *pool, const char *tenant);

/* Each hands over a paused machine, whose owner the caller must set at once, or returns NULL. */
struct machine *pools_take(struct pools *pools, const char *tenant, const struct image *image,
                           struct vmm_size size);
struct machine *pools_take_from(struct pools *pools, const struct snapshot *snapshot);
