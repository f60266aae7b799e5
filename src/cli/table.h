/* Output for people: aligned columns, and the figures that go in them. */
#pragma once

#include "base/buf.h"

#include <hutch/types.h>

#define auto_table auto_with(table_fini)

/* Set `columns`, and zero the rest. */
struct table {
    size_t columns;
    char **cells;
    size_t count;
};

/* Adds the next cell, row by row. It is escaped, so it may be anyone's text. */
void table_add(struct table *table, const char *format, ...) printf_like(2);

/* Adds a cell for each of these texts. */
#define table_add_all(table, ...) table_add_list(table, (const char *[]){__VA_ARGS__, NULL})
void table_add_list(struct table *table, const char *const *texts);

void table_add_size(struct table *table, uint64_t mib);
void table_add_duration(struct table *table, uint64_t us);
void table_add_time(struct table *table, uint64_t unix_ms);
void table_add_pairs(struct table *table, const struct hutch_pairs *pairs);

/* For a table of two columns: starts a row, and returns the table for its value to be added to. */
struct table *table_row(struct table *table, const char *name);

/* Adds such a row whole, unless `text` is NULL. */
void table_add_fact(struct table *table, const char *name, const char *text);

void table_print(const struct table *table);
void table_fini(struct table *table);
