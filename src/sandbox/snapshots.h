/*
 * The catalogue of snapshots. Each is a folder that shares no writable byte with any other, so none
 * needs its parent; and a folder is a snapshot only while it has a row, so a crash leaves nothing
 * that the next start cannot tell from one.
 *
 *     snapshot_new() --> (fill the draft) --> snapshot_finish() --> snapshot_store()
 *         --> (the commit) --> snapshot_enlist() --> ... --> snapshot_delist()
 *
 * Being listed is one hold on a snapshot, and each of its users has another. Its files go with the
 * last hold, so whoever gives up at any point above has only to release it.
 */
#pragma once

#include "base/map.h"
#include "base/random.h"
#include "base/workers.h"
#include "rpc/schema.h"
#include "store/store.h"
#include "tenant/tenant.h"
#include "vmm/vmm.h"

#include <stdatomic.h>

struct snapshots {
    struct host *host;
    char *folder;
    struct list all; /* those that have a row, oldest first */
    struct map by_id, by_name, by_order;
    uint64_t last_order;
};

struct snapshot {
    struct hutch_snapshot *info; /* in `row` */
    struct stored_snapshot_row *row;
    char *draft, *folder, *image;
    bool listed;
    struct list owner_node; /* for the connection that an ephemeral one ends with */

    struct snapshots *snapshots;
    struct list node;
    unsigned holds;
    struct holding holding;
    char parent[ID_SIZE];
    char *misfit;
    _Atomic uint64_t stamp; /* of its files, when they were last known to be sound */
    struct job erasure;
    struct store_waiter *erased;
};

void snapshots_init(struct snapshots *snapshots, struct host *host);

/* Once the back end is known: loads the rows, and removes every folder that has none. Blocks. */
int snapshots_load(struct snapshots *snapshots, struct error *err);

/* Nobody may be holding one. */
void snapshots_fini(struct snapshots *snapshots);

/* Each returns a listed one, without a hold, or NULL. */
struct snapshot *snapshots_get(const struct snapshots *snapshots, const char *id);
struct snapshot *snapshots_find(const struct snapshots *snapshots, const char *tenant,
                                const char *id_or_name, struct error *err);

/* The oldest that has a row, of any tenant, whose `order` is beyond this. */
struct snapshot *snapshots_after(const struct snapshots *snapshots, uint64_t order);

/* Says that there is no such snapshot, and returns -1. */
int snapshots_miss(const char *id_or_name, struct error *err);

/*
 * Copies the row, gives it an id, and takes its name and its part of the quota. Returns it with one
 * hold, or NULL. Until it is stored, the caller may change the numbers and flags in its row.
 * `draft` does not exist yet.
 */
struct snapshot *snapshot_new(struct snapshots *snapshots, const struct stored_snapshot_row *row,
                              struct error *err);

/* Moves a draft that has been sealed to its place on stable storage. Blocks. */
int snapshot_finish(struct snapshot *snapshot, struct error *err);

/* Queues its row, with this parent or none. Follow it with store_wait(). */
void snapshot_store(struct snapshot *snapshot, const char *parent);

void snapshot_enlist(struct snapshot *snapshot);

/* The last step of lineage_delete(). `reason` is for the event. */
void snapshot_delist(struct snapshot *snapshot, const char *caller, const char *reason);

struct snapshot *snapshot_hold(struct snapshot *snapshot);

/* It may be NULL. */
void snapshot_release(struct snapshot *snapshot);

/* The same, and then waits for the database and, if that was the last hold, for the files to go. */
void snapshot_release_and_wait(struct snapshot *snapshot, struct store_waiter *waiter);

/* As snapshot_verify(), unless that is known to be needless. Blocks; needs a hold. */
int snapshot_check(struct snapshot *snapshot, bool memory, struct error *err);

/* Fails unless it has this image and size. NULL and 0 stand for any. */
int snapshot_check_shape(const struct snapshot *snapshot, const char *image, struct vmm_size size,
                         struct error *err);

/* Fails with `incompatible` if it has memory that this host cannot resume. */
int snapshot_check_fit(const struct snapshot *snapshot, struct error *err);
