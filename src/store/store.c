#include "store/store.h"

#include "base/faults.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/workers.h"
#include "rpc/encode.h"
#include "rpc/schema.h"
#include "rpc/value.h"
#include "store/ballast.h"
#include "store/sql.h"

/* After a failure: time for its waiters to take their changes back, and then between retries. */
#define RESPITE_S 0.05
#define RETRY_EVERY_S 1.0
#define BALLAST_SLICES_MAX 4 /* for one attempt, since others may be taking what is freed */

#define COLUMNS                                                                                    \
    "(key TEXT UNIQUE NOT NULL, tenant TEXT NOT NULL, caller TEXT NOT NULL, value BLOB NOT NULL);"

/* The nth takes the database from version n to n + 1. Released ones never change. */
static const char *const migrations[] = {
    "CREATE TABLE sandboxes" COLUMNS "CREATE TABLE postmortems" COLUMNS "CREATE TABLE pools" COLUMNS
    "CREATE TABLE secrets" COLUMNS "CREATE TABLE snapshots" COLUMNS,
};

static const struct {
    const char *name;
    const struct rpc_type *type;
} tables[] = {
    [STORE_SANDBOXES] = {"sandboxes", &rpc_type_sandbox_row},
    [STORE_POSTMORTEMS] = {"postmortems", &rpc_type_postmortem_row},
    [STORE_POOLS] = {"pools", &rpc_type_pool_set_params},
    [STORE_SECRETS] = {"secrets", &rpc_type_secret_row},
    [STORE_SNAPSHOTS] = {"snapshots", &rpc_type_snapshot_row},
};

struct change {
    struct list node;
    enum store_table table;
    char *key, *tenant, *caller;
    struct buf value; /* empty for a deletion */
};

struct batch {
    struct list changes, waiters;
    bool durable;
    bool deletes; /* and has not yet had its share of the ballast */
};

struct store {
    struct ev_loop *loop;
    char *path;
    bool ballasted; /* the writer's */
    sqlite3 *db;
    sqlite3_stmt *put[ARRAY_SIZE(tables)], *delete[ARRAY_SIZE(tables)];

    struct workers *writer;
    struct job job;
    ev_idle kick; /* never started, only fed: it runs once the current callbacks have */
    ev_timer respite, retry;
    bool failing, closing;
    struct batch batches[2];
    struct batch *open, *committing; /* the second is NULL while the writer is idle */
};

/* Takes `sql`. */
static int prepare(struct store *store, char *sql, sqlite3_stmt **statement, struct error *err)
{
    int result = sql_prepare(store->db, sql, statement, err);

    free(sql);
    return result;
}

static int apply(struct store *store, const struct change *change, struct error *err)
{
    sqlite3_stmt *statement = (change->value.size ? store->put : store->delete)[change->table];

    sqlite3_bind_text(statement, 1, change->key, -1, SQLITE_STATIC);
    if (change->value.size) {
        sqlite3_bind_text(statement, 2, change->tenant, -1, SQLITE_STATIC);
        sqlite3_bind_text(statement, 3, change->caller, -1, SQLITE_STATIC);
        sqlite3_bind_blob64(statement, 4, change->value.data, change->value.size, SQLITE_STATIC);
    }
    return sql_run(statement, err);
}

static void change_free(struct change *change)
{
    list_remove(&change->node);
    free(change->key);
    free(change->tenant);
    free(change->caller);
    buf_fini(&change->value);
    free(change);
}

static void clear(struct batch *batch)
{
    list_each (change, &batch->changes, struct change, node)
        change_free(change);
    batch->durable = batch->deletes = false;
}

static int transact(struct store *store, struct error *err)
{
    int result = sql_execute(store->db,
                             store->committing->durable ? "PRAGMA synchronous = FULL; BEGIN"
                                                        : "PRAGMA synchronous = NORMAL; BEGIN",
                             err);

    if (faults_strike("commit", true) == FAULT_FAIL)
        result = error_set(err, HUTCH_ERR_INTERNAL, "a fault was injected");
    list_each (change, &store->committing->changes, struct change, node)
        result = result ?: apply(store, change, err);
    return sql_conclude(store->db, result, err);
}

static int commit(struct job *job, struct error *err)
{
    struct store *store = container_of(job, struct store, job);
    int slices = store->committing->deletes ? BALLAST_SLICES_MAX : 0;

    while (transact(store, err) < 0) {
        if (err->code != HUTCH_ERR_NO_SPACE || slices-- == 0 || !ballast_spend(store->path))
            return -1;
        store->ballasted = false;
    }
    clear(store->committing);
    store->ballasted = store->ballasted || ballast_fill(store->path);
    return 0;
}

static void submit(struct store *store)
{
    if (store->committing || ev_is_active(&store->respite) ||
        (list_empty(&store->open->changes) && list_empty(&store->open->waiters)))
        return;
    store->committing = store->open;
    store->open = &store->batches[store->open == &store->batches[0]];
    workers_submit(store->writer, &store->job);
}

/* Puts a failed batch's changes ahead of the open one's. Of those to one row, only the last stays.
 */
static void carry_over(struct batch *failed, struct batch *open)
{
    struct map rows = {0};

    list_each (change, &open->changes, struct change, node) {
        list_remove(&change->node);
        list_append(&failed->changes, &change->node);
    }
    list_each (change, &failed->changes, struct change, node) {
        const char *row = fs_path("%d %s", change->table, change->key);
        struct change *earlier = map_take(&rows, map_text(row));

        list_remove(&change->node);
        list_append(earlier ? &earlier->node : &open->changes, &change->node);
        map_put(&rows, map_text(row), change);
        if (earlier)
            change_free(earlier);
    }
    map_fini(&rows);
    open->durable |= failed->durable;
    clear(failed);
}

static void on_committed(struct job *job, const struct error *err)
{
    struct store *store = container_of(job, struct store, job);
    struct store_waiter *waiter;

    if (err && (!store->failing || store->closing))
        log_error("changes were not saved", "error", err->message);
    if (!err && store->failing)
        log_info("changes are saved again");
    store->failing = err != NULL;
    while ((waiter = list_first(&store->committing->waiters, struct store_waiter, node))) {
        list_remove(&waiter->node);
        waiter->done(waiter, err);
    }
    if (err && !store->closing) {
        carry_over(store->committing, store->open);
        ev_timer_again(store->loop, &store->respite);
        ev_timer_again(store->loop, &store->retry);
    }
    clear(store->committing);
    store->committing = NULL;
    submit(store);
}

static void on_timer(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct store *store = watcher->data;

    ev_timer_stop(loop, watcher);
    if (watcher == &store->retry || !list_empty(&store->open->waiters))
        submit(store);
}

static void on_kick(struct ev_loop *loop, ev_idle *watcher, int events)
{
    submit(container_of(watcher, struct store, kick));
}

static struct change *queue(struct store *store, enum store_table table, const char *key)
{
    struct change *change = mem_new(struct change);

    change->table = table;
    change->key = mem_strdup(key);
    list_append(&store->open->changes, &change->node);
    store->open->durable |= table == STORE_SECRETS || table == STORE_SNAPSHOTS;
    ev_feed_event(store->loop, &store->kick, EV_CUSTOM);
    return change;
}

void store_put(struct store *store, enum store_table table, const char *key, struct actor actor,
               const void *value)
{
    struct change *change = queue(store, table, key);

    change->tenant = mem_strdup(actor.tenant);
    change->caller = mem_strdup(actor.caller);
    rpc_encode(&change->value, tables[table].type, value);
}

void store_delete(struct store *store, enum store_table table, const char *key)
{
    queue(store, table, key);
    store->open->deletes = true;
}

void store_wait(struct store *store, struct store_waiter *waiter)
{
    list_append(&store->open->waiters, &waiter->node);
    ev_feed_event(store->loop, &store->kick, EV_CUSTOM);
}

int store_load(struct store *store, enum store_table table, void (*adopt)(void *arg, void *value),
               void *arg, struct error *err)
{
    auto_statement sqlite3_stmt *rows = NULL;
    const char *name = tables[table].name;
    int result;

    if (prepare(store, mem_printf("SELECT key, value FROM %s ORDER BY rowid", name), &rows, err) <
        0)
        return -1;
    while ((result = sqlite3_step(rows)) == SQLITE_ROW) {
        const void *data = sqlite3_column_blob(rows, 1);
        void *value =
            rpc_value_parse(tables[table].type, data, (size_t)sqlite3_column_bytes(rows, 1), err);

        if (!value)
            return error_wrap(err, "database: row '%s' of %s", sqlite3_column_text(rows, 0), name);
        adopt(arg, value);
    }
    return result == SQLITE_DONE ? 0 : sql_error(store->db, err);
}

static int connect_db(struct store *store, const char *path, struct error *err)
{
    if (sql_open(&store->db, path, migrations, ARRAY_SIZE(migrations), err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
        if (prepare(store,
                    mem_printf("INSERT INTO %s VALUES (?1, ?2, ?3, ?4) ON CONFLICT (key) "
                               "DO UPDATE SET tenant = ?2, caller = ?3, value = ?4",
                               tables[i].name),
                    &store->put[i], err) < 0 ||
            prepare(store, mem_printf("DELETE FROM %s WHERE key = ?1", tables[i].name),
                    &store->delete[i], err) < 0)
            return -1;
    }
    return 0;
}

struct store *store_open(struct ev_loop *loop, const char *path, struct error *err)
{
    struct store *store = mem_new(struct store);

    store->loop = loop;
    store->job = (struct job){.run = commit, .done = on_committed};
    store->path = mem_strdup(path);
    ev_idle_init(&store->kick, on_kick);
    ev_timer_init(&store->respite, on_timer, 0, RESPITE_S);
    ev_timer_init(&store->retry, on_timer, 0, RETRY_EVERY_S);
    store->respite.data = store->retry.data = store;
    for (size_t i = 0; i < ARRAY_SIZE(store->batches); i++) {
        list_init(&store->batches[i].changes);
        list_init(&store->batches[i].waiters);
    }
    store->open = &store->batches[0];

    if (connect_db(store, path, err) < 0 || !(store->writer = workers_new(loop, "store", 1, err))) {
        error_prefix(err, "cannot open %s", path);
        store_close(store);
        return NULL;
    }
    store->ballasted = ballast_fill(path);
    return store;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    store->closing = true;
    ev_timer_stop(store->loop, &store->respite);
    ev_timer_stop(store->loop, &store->retry);
    submit(store);
    workers_free(store->writer);
    ev_idle_stop(store->loop, &store->kick);
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
        sqlite3_finalize(store->put[i]);
        sqlite3_finalize(store->delete[i]);
    }
    sqlite3_close(store->db);
    free(store->path);
    free(store);
}

bool store_is_failing(const struct store *store)
{
    return store->failing;
}
