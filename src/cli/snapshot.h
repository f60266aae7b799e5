/* What the files of `hutch snapshot` share. */
#pragma once

#include "cli/flags.h"

/* For any parameters that make a snapshot. */
/* clang-format off */
#define SNAPSHOT_FLAGS(params) \
    {0, "name", "NAME", flag_text, &(params)->name, "a name to use in place of the id"}, \
    {'l', "label", "KEY=VALUE", flag_label, &(params)->labels, "add a label"}
/* clang-format on */

/* Prints a new snapshot's warnings, and then its id or all of it. */
void cli_snapshot_report(const struct hutch_snapshot *snapshot, bool json);

int cli_snapshot_export(struct cli *cli);
int cli_snapshot_import(struct cli *cli);
int cli_snapshot_key(struct cli *cli);
