#include "store/sql.h"

#include "base/mem.h"

#include <stdbool.h>
#include <sys/stat.h>

#define BUSY_TIMEOUT_MS 5000

void sql_describe(sqlite3 *db, struct error *err)
{
    bool full = sqlite3_errcode(db) == SQLITE_FULL ||
                (sqlite3_errcode(db) == SQLITE_IOERR &&
                 error_sys_code(sqlite3_system_errno(db)) == HUTCH_ERR_NO_SPACE);

    (void)error_set(err, full ? HUTCH_ERR_NO_SPACE : HUTCH_ERR_INTERNAL, "database: %s",
                    sqlite3_errmsg(db));
}

int sql_execute(sqlite3 *db, const char *sql, struct error *err)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : sql_error(db, err);
}

int sql_prepare(sqlite3 *db, const char *sql, sqlite3_stmt **statement, struct error *err)
{
    return sqlite3_prepare_v2(db, sql, -1, statement, NULL) == SQLITE_OK ? 0 : sql_error(db, err);
}

int sql_run(sqlite3_stmt *statement, struct error *err)
{
    int result =
        sqlite3_step(statement) == SQLITE_DONE ? 0 : sql_error(sqlite3_db_handle(statement), err);

    sqlite3_reset(statement);
    return result;
}

int sql_conclude(sqlite3 *db, int result, struct error *err)
{
    if (result == 0 && sql_execute(db, "COMMIT", err) == 0)
        return 0;
    sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    return -1;
}

static int read_version(sqlite3 *db, size_t known, size_t *version, struct error *err)
{
    auto_statement sqlite3_stmt *query = NULL;

    if (sql_prepare(db, "PRAGMA user_version", &query, err) < 0)
        return -1;
    if (sqlite3_step(query) != SQLITE_ROW)
        return sql_error(db, err);
    *version = (size_t)sqlite3_column_int(query, 0);
    if (*version > known)
        return error_set(err, HUTCH_ERR_INVALID_STATE,
                         "the database has version %zu, and this hutch knows %zu; upgrade hutch",
                         *version, known);
    return 0;
}

int sql_open(sqlite3 **db, const char *path, const char *const *migrations, size_t count,
             struct error *err)
{
    size_t version = 0;

    /* Not by open(2): to close a descriptor would drop the locks of our other connections. */
    mknod(path, S_IFREG | 0600, 0);
    if (sqlite3_open(path, db) != SQLITE_OK)
        return sql_error(*db, err);
    sqlite3_busy_timeout(*db, BUSY_TIMEOUT_MS);
    if (read_version(*db, count, &version, err) < 0 ||
        sql_execute(*db, "PRAGMA journal_mode = WAL", err) < 0)
        return -1;

    for (; version < count; version++) {
        auto_free char *sql = mem_printf("BEGIN; %s PRAGMA user_version = %zu; COMMIT",
                                         migrations[version], version + 1);

        if (sql_execute(*db, sql, err) < 0)
            return -1;
    }
    return 0;
}
