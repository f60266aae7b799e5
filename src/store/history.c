#include "store/history.h"

#include "base/mem.h"
#include "base/text.h"
#include "rpc/frame.h"
#include "rpc/value.h"
#include "store/sql.h"

#include <stdio.h>

/* How many numbers one read looks through, and so how long it keeps the next write waiting. */
#define SCAN_MAX 20000

static const char *const migrations[] = {
    "CREATE TABLE events (seq INTEGER PRIMARY KEY, lane INTEGER NOT NULL, kind TEXT NOT NULL,"
    "    tenant TEXT NOT NULL, sandbox TEXT, name TEXT, value BLOB NOT NULL);"
    "CREATE INDEX by_lane ON events (lane);"
    "CREATE INDEX by_sandbox ON events (sandbox);"
    "CREATE INDEX by_name ON events (name) WHERE name IS NOT NULL;"

    "CREATE TABLE lanes (lane INTEGER PRIMARY KEY, size INTEGER, horizon INTEGER);"
    "INSERT INTO lanes VALUES (0, 0, 0), (1, 0, 0);"
    "CREATE TRIGGER added AFTER INSERT ON events BEGIN"
    "    UPDATE lanes SET size = size + length(new.value) WHERE lane = new.lane; END;"
    "CREATE TRIGGER pruned AFTER DELETE ON events BEGIN"
    "    UPDATE lanes SET size = size - length(old.value), horizon = max(horizon, old.seq)"
    "    WHERE lane = old.lane; END;"

    "CREATE TABLE usage (sandbox TEXT PRIMARY KEY, value BLOB NOT NULL);"
    "CREATE TRIGGER metered AFTER INSERT ON events WHEN new.kind = '" KIND_USAGE "' BEGIN"
    "    REPLACE INTO usage VALUES (new.sandbox, new.value); END;"
    "CREATE TRIGGER destroyed AFTER INSERT ON events WHEN new.kind = '" KIND_DESTROYED "' BEGIN"
    "    DELETE FROM usage WHERE sandbox = new.sandbox; END;",
};

enum statement { INSERT, LOSE, PRUNE, LAST, FIRST, HORIZON, COUNT, RESOLVE, ANY, ONE, USAGE };

#define SELECT_SPAN "SELECT value, kind, tenant FROM events WHERE seq > ?1 AND seq <= ?2"

static const char *const texts[] = {
    [INSERT] = "INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
    [LOSE] = "UPDATE lanes SET horizon = ?2 WHERE lane = ?1 AND horizon < ?2",
    [PRUNE] = "DELETE FROM events WHERE seq = (SELECT min(seq) FROM events WHERE lane = ?1)"
              " AND (SELECT size FROM lanes WHERE lane = ?1) > ?2",
    [LAST] = "SELECT max(max(horizon), ifnull((SELECT max(seq) FROM events), 0)) FROM lanes",
    [FIRST] = "SELECT min(seq) FROM events WHERE seq > ?1",
    [HORIZON] = "SELECT horizon FROM lanes WHERE lane = ?1",
    [COUNT] = "SELECT count(*) FROM events WHERE seq > ?1 AND seq <= ?2",
    [RESOLVE] = "SELECT ifnull("
                " (SELECT sandbox FROM events WHERE sandbox = ?1 AND tenant = ?2),"
                " (SELECT sandbox FROM events WHERE name = ?1 AND tenant = ?2 ORDER BY seq DESC))",
    [ANY] = SELECT_SPAN " ORDER BY seq",
    [ONE] = SELECT_SPAN " AND sandbox = ?3 ORDER BY seq",
    [USAGE] = "SELECT value FROM usage",
};

struct history {
    sqlite3 *db;
    sqlite3_stmt *statements[ARRAY_SIZE(texts)];
};

const char *event_detail(const struct hutch_event *event, const char *key)
{
    for (size_t i = 0; i < event->details.count; i++) {
        if (text_equal(event->details.items[i].key, key))
            return event->details.items[i].value;
    }
    return NULL;
}

const char *event_sandbox_name(const struct hutch_event *event)
{
    return text_starts(event->kind, "sandbox.") ? event_detail(event, "name") : NULL;
}

struct history *history_open(const char *path, struct error *err)
{
    struct history *history = mem_new(struct history);
    int result = sql_open(&history->db, path, migrations, ARRAY_SIZE(migrations), err)
                     ?: sql_execute(history->db, "PRAGMA synchronous = FULL", err);

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        result = result ?: sql_prepare(history->db, texts[i], &history->statements[i], err);
    if (result == 0)
        return history;
    error_prefix(err, "cannot open %s", path);
    history_close(history);
    return NULL;
}

void history_close(struct history *history)
{
    if (!history)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        sqlite3_finalize(history->statements[i]);
    sqlite3_close(history->db);
    free(history);
}

/* Gives a statement its first two parameters. It ignores those that it does not have. */
static sqlite3_stmt *with(struct history *history, enum statement which, uint64_t a, uint64_t b)
{
    sqlite3_stmt *statement = history->statements[which];

    sqlite3_bind_int64(statement, 1, (int64_t)a);
    sqlite3_bind_int64(statement, 2, (int64_t)b);
    return statement;
}

/* Resets a query, whose last step gave `status`. */
static int end_query(sqlite3_stmt *query, int status, struct error *err)
{
    int result = status == SQLITE_ROW || status == SQLITE_DONE
                     ? 0
                     : sql_error(sqlite3_db_handle(query), err);

    sqlite3_reset(query);
    return result;
}

static int ask(sqlite3_stmt *query, uint64_t *number, struct error *err)
{
    int status = sqlite3_step(query);

    *number = status == SQLITE_ROW ? (uint64_t)sqlite3_column_int64(query, 0) : 0;
    return end_query(query, status, err);
}

int history_last(struct history *history, uint64_t *last, struct error *err)
{
    return ask(history->statements[LAST], last, err);
}

/* Writing. */

static int insert(struct history *history, const uint8_t *data, size_t size, struct error *err)
{
    auto_value const struct hutch_event *event = rpc_value_parse(&rpc_type_event, data, size, err);
    sqlite3_stmt *statement;

    if (!event)
        return -1;
    statement = with(history, INSERT, event->seq, kind_lane(event->kind));
    sqlite3_bind_text(statement, 3, event->kind, -1, SQLITE_STATIC);
    sqlite3_bind_text(statement, 4, event->tenant, -1, SQLITE_STATIC);
    sqlite3_bind_text(statement, 5, event->sandbox, -1, SQLITE_STATIC);
    sqlite3_bind_text(statement, 6, event_sandbox_name(event), -1, SQLITE_STATIC);
    sqlite3_bind_blob64(statement, 7, data, size, SQLITE_STATIC);
    return sql_run(statement, err);
}

static int insert_all(struct history *history, const struct buf *events, struct error *err)
{
    for (size_t at = 0; at < events->size;) {
        const uint8_t *data = events->data + at;
        ssize_t size = frame_scan(&(struct frame_scanner){0}, data, events->size - at, err);

        if (size < 0 || insert(history, data, (size_t)size, err) < 0)
            return -1;
        at += (size_t)size;
    }
    return 0;
}

static int prune(struct history *history, enum lane lane, uint64_t size, struct error *err)
{
    do {
        if (sql_run(with(history, PRUNE, lane, size), err) < 0)
            return -1;
    } while (sqlite3_changes(history->db) > 0);
    return 0;
}

int history_append(struct history *history, const struct history_batch *batch, uint64_t lane_size,
                   struct error *err)
{
    int result = sql_execute(history->db, "BEGIN IMMEDIATE", err)
                     ?: insert_all(history, &batch->events, err);

    for (enum lane lane = 0; lane < LANES && result == 0; lane++) {
        result = sql_run(with(history, LOSE, lane, batch->lost[lane]), err)
                     ?: prune(history, lane, lane_size, err);
    }
    return sql_conclude(history->db, result, err);
}

/* Reading. */

static const char *column_text(sqlite3_stmt *row, int column)
{
    return (const char *)sqlite3_column_text(row, column) ?: "";
}

/* From the first column. On a failure, the query is reset. */
static struct hutch_event *parse_row(sqlite3_stmt *row, struct error *err)
{
    const void *data = sqlite3_column_blob(row, 0);
    struct hutch_event *event =
        rpc_value_parse(&rpc_type_event, data, (size_t)sqlite3_column_bytes(row, 0), err);

    if (!event) {
        error_prefix(err, "database: an event is damaged");
        sqlite3_reset(row);
    }
    return event;
}

static int resolve(struct history *history, const struct history_query *query, char id[ID_SIZE],
                   struct error *err)
{
    sqlite3_stmt *statement = history->statements[RESOLVE];
    int status;

    sqlite3_bind_text(statement, 1, query->sandbox, -1, SQLITE_STATIC);
    sqlite3_bind_text(statement, 2, query->tenant, -1, SQLITE_STATIC);
    status = sqlite3_step(statement);
    if (status == SQLITE_ROW)
        snprintf(id, ID_SIZE, "%s", column_text(statement, 0));
    return end_query(statement, status, err);
}

/* Takes what matches up to `page->next`, and lowers that if the page fills first. */
static int collect(struct history *history, const struct history_query *query, uint64_t after,
                   struct history_page *page, struct error *err)
{
    sqlite3_stmt *rows = with(history, query->sandbox ? ONE : ANY, after, page->next);
    size_t size = 0;
    int status;

    sqlite3_bind_text(rows, 3, page->sandbox, -1, SQLITE_STATIC);
    page->events = mem_resize(NULL, query->limit, sizeof(void *));
    while ((status = sqlite3_step(rows)) == SQLITE_ROW) {
        const struct hutch_event *event;

        if (!kinds_cover(query->kinds, column_text(rows, 1)) ||
            (query->tenant && !text_equal(query->tenant, column_text(rows, 2))))
            continue;
        event = parse_row(rows, err);
        if (!event)
            return -1;
        page->events[page->count++] = event;
        size += (size_t)sqlite3_column_bytes(rows, 0);
        if (page->count == query->limit || size >= HISTORY_PAGE_SIZE) {
            page->next = event->seq;
            break;
        }
    }
    return end_query(rows, status, err);
}

static int count_missed(struct history *history, struct hutch_strings kinds, uint64_t after,
                        struct history_page *page, struct error *err)
{
    uint64_t until = after, horizon, kept;

    for (enum lane lane = 0; lane < LANES; lane++) {
        if (ask(with(history, HORIZON, lane, 0), &horizon, err) < 0)
            return -1;
        if (kinds_reach(kinds, lane))
            until = MAX(until, MIN(horizon, page->next));
    }
    if (ask(with(history, COUNT, after, until), &kept, err) < 0)
        return -1;
    page->missed = until - after - kept;
    return 0;
}

static int read_page(struct history *history, const struct history_query *query,
                     struct history_page *page, struct error *err)
{
    uint64_t last, after, first;

    if (history_last(history, &last, err) < 0)
        return -1;
    after = MIN(query->after, last);
    if (ask(with(history, FIRST, after, 0), &first, err) < 0)
        return -1;
    page->next = first ? MIN(first + SCAN_MAX, last) : last;
    if ((query->sandbox && resolve(history, query, page->sandbox, err) < 0) ||
        collect(history, query, after, page, err) < 0)
        return -1;
    page->more = page->next < last;
    if (query->after == 0 && first)
        after = first - 1;
    return count_missed(history, query->kinds, after, page, err);
}

int history_read(struct history *history, const struct history_query *query,
                 struct history_page *page, struct error *err)
{
    /* One transaction, so that another handle cannot prune between the page and the count. */
    int result = sql_execute(history->db, "BEGIN", err) ?: read_page(history, query, page, err);

    return sql_conclude(history->db, result, err);
}

void history_page_fini(struct history_page *page)
{
    while (page->count > 0)
        rpc_value_free(page->events[--page->count]);
    free(page->events);
    *page = (struct history_page){0};
}

int history_load_usage(struct history *history, void (*adopt)(void *arg, void *event), void *arg,
                       struct error *err)
{
    sqlite3_stmt *rows = history->statements[USAGE];
    int status;

    while ((status = sqlite3_step(rows)) == SQLITE_ROW) {
        struct hutch_event *event = parse_row(rows, err);

        if (!event)
            return -1;
        adopt(arg, event);
    }
    return end_query(rows, status, err);
}
