/*
 * The family tree of snapshots and sandboxes, and which snapshots are garbage. A parent is only a
 * note of history: when one goes, its children take its place in the tree and lose nothing.
 */
#pragma once

#include "sandbox/host.h"

/* Whether a suspended sandbox will wake from it. Such a one must not be deleted. */
const struct sandbox *lineage_sleeper(const struct snapshot *snapshot);

/* Deletes a listed snapshot, and its pool. Its files go once nobody is reading them. */
void lineage_delete(struct snapshot *snapshot, const char *caller, const char *reason);

/* Whether it was taken of the sandbox with this id, for this reason. */
bool lineage_is(const struct snapshot *snapshot, const char *sandbox,
                enum hutch_snapshot_kind kind);

/* Deletes the snapshot with this id, if there is one, and if what it was kept for has gone. */
void lineage_collect(struct host *host, const char *id);

/* The same for all that a sandbox leaves, once it is out of the registry. */
void lineage_bury(struct host *host, const struct hutch_sandbox *sandbox);

/* And for all of them, after a crash. */
void lineage_collect_all(struct host *host);
