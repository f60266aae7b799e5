/* From a snapshot's row to an archive's head, and back. Release each result with rpc_value_free().
 */
#pragma once

#include "base/error.h"
#include "rpc/schema.h"

/* Leaves out what means nothing elsewhere. Blocks, to measure the files in `folder`. */
struct stored_archive_head *archive_head_describe(const struct stored_snapshot_row *row,
                                                  const char *folder, struct error *err);

/* Reads a stranger's, and checks every field. One that no daemon could have written is `corrupt`.
 */
struct stored_archive_head *archive_head_parse(const void *data, size_t size, struct error *err);

/* `info` has what the importer decides, `disk_only` included, and `manifest` describes this host.
 */
struct stored_snapshot_row *archive_head_row(const struct stored_archive_head *head,
                                             struct hutch_snapshot info,
                                             struct stored_snapshot_manifest manifest);
