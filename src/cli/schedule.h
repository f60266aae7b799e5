/* When a sandbox sleeps, is saved and ends: as flags, and as rows in the flags' own words. */
#pragma once

#include "cli/flags.h"
#include "cli/table.h"

/* For any parameters that have `on_expiry`, `idle` and `checkpoints`. */
/* clang-format off */
#define SCHEDULE_FLAGS(params) \
    {0, "on-expiry", "ACTION", flag_expiry, &(params)->on_expiry, \
     "what the end of --ttl does: destroy or suspend"}, \
    {0, "idle", "POLICY", flag_idle, &(params)->idle, \
     "5m (to pause), pause=1m,suspend=10m,delete=7d or none"}, \
    {0, "checkpoint", "TIERS", flag_tiers, &(params)->checkpoints, \
     "EVERY:KEEP,... such as 1m:10,1h:24, or none"}
/* clang-format on */

/* What the last two store points to static memory, and is empty but present for "none". */
flag_fn flag_expiry;
flag_fn flag_idle;
flag_fn flag_tiers;

/* Adds to a table of two columns. */
void schedule_add_rows(struct table *table, const struct hutch_sandbox *sandbox);
