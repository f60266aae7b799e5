/* What the daemon's SQLite databases share. Every call blocks. */
#pragma once

#include "base/error.h"

#include <sqlite3.h>

#define auto_statement auto_with(sql_release)

/*
 * Opens a database in WAL mode, making it, for its owner alone, if need be. The nth migration takes
 * it from version n to n + 1. One of a later version is refused, and left untouched. Close `*db`
 * even after a failure.
 */
int sql_open(sqlite3 **db, const char *path, const char *const *migrations, size_t count,
             struct error *err);

int sql_execute(sqlite3 *db, const char *sql, struct error *err);
int sql_prepare(sqlite3 *db, const char *sql, sqlite3_stmt **statement, struct error *err);

/* Runs a statement that has no rows, and leaves it ready to run again. */
int sql_run(sqlite3_stmt *statement, struct error *err);

/* Ends the transaction: commits it if `result` is 0, and otherwise, or if that fails, undoes it. */
int sql_conclude(sqlite3 *db, int result, struct error *err);

/* Reports the connection's last error. */
#define sql_error(db, err) (sql_describe(db, err), -1)
void sql_describe(sqlite3 *db, struct error *err);

static inline void sql_release(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}
