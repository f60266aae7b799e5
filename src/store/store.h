/*
 * The daemon's database: SQLite in WAL mode, written by a thread of its own.
 *
 * The loop keeps what it needs in memory and reads the database only at start-up. Changes are
 * applied in order, and those that pile up share a transaction. A commit survives the daemon's
 * death at once, and the host's from the next checkpoint. One that changes a secret or a
 * snapshot survives both at once, or a power cut would bring back a value that was revoked, or lose
 * what a caller was told is safe.
 *
 * Changes that could not be committed are tried again, ahead of later ones, so the database always
 * catches up with the loop. Whoever is told of a failure and takes its change back must queue the
 * row that says so. On a full disk, deletions are paid for from the ballast.
 */
#pragma once

#include "base/error.h"
#include "base/list.h"

#include <ev.h>

#define STORE_FILE "hutch.db"

enum store_table {
    STORE_SANDBOXES,
    STORE_POSTMORTEMS,
    STORE_POOLS,
    STORE_SECRETS,
    STORE_SNAPSHOTS
};

/* Who is acting, and whose things they act on. Every call and every row has both. */
struct actor {
    const char *tenant, *caller;
};

struct store_waiter {
    void (*done)(struct store_waiter *waiter, const struct error *err);
    struct list node; /* list_remove() it to stop waiting */
};

/* Creates or migrates the database. One from a later hutch is refused, and left untouched. */
struct store *store_open(struct ev_loop *loop, const char *path, struct error *err);

/* Commits what is still queued. */
void store_close(struct store *store);

/* Hands each row's value, in the order of first insertion, to `adopt`, which must free it. */
int store_load(struct store *store, enum store_table table, void (*adopt)(void *arg, void *value),
               void *arg, struct error *err);

/* Both copy their arguments. `value` is the table's struct from the schema. */
void store_put(struct store *store, enum store_table table, const char *key, struct actor actor,
               const void *value);
void store_delete(struct store *store, enum store_table table, const char *key);

/* Calls the waiter when the changes made in this turn of the loop are committed, or have failed. */
void store_wait(struct store *store, struct store_waiter *waiter);

/* Whether the last commit failed. */
bool store_is_failing(const struct store *store);
