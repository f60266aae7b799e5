/*
 * A snapshot is a folder that never changes: the files that a VMM saved, and a manifest that says
 * what they need and what they should contain. These calls block.
 */
#pragma once

#include "base/error.h"
#include "rpc/schema.h"

#define SNAPSHOT_FORMAT 1
#define SNAPSHOT_MANIFEST "manifest"

/*
 * Adds the manifest to a folder, and puts all of it on stable storage. The format and all that
 * describes the files are filled in here, but for the image's digest.
 */
int snapshot_seal(const char *folder, struct stored_snapshot_manifest manifest, struct error *err);

/*
 * The same, without reading what is a reflink of the files of an `earlier` snapshot. That is only a
 * hint: it may be NULL, unrelated or gone.
 */
int snapshot_seal_after(const char *folder, const char *earlier,
                        struct stored_snapshot_manifest manifest, struct error *err);

/* Gives a sealed folder its name, on stable storage. */
int snapshot_publish(const char *draft, const char *folder, struct error *err);

/* Makes a sealed folder of hard links to the files of another, or only to its disk and image. */
int snapshot_share(const char *from, const char *to, bool memory, struct error *err);

/* Returns the manifest, for rpc_value_free(), or NULL. One that was altered is `corrupt`. */
struct stored_snapshot_manifest *snapshot_read_manifest(const char *folder, struct error *err);

/*
 * Checks the files, or without `memory` those that a boot needs, and fails with `corrupt`. The
 * image, which is large and shared, is read only if its modification time is not what it was.
 */
int snapshot_verify(const char *folder, bool memory, struct error *err);

/* A number that changes when a file is written or replaced, or the host reboots. It reads no file.
 */
int snapshot_stamp(const char *folder, uint64_t *stamp, struct error *err);

/* The space that the files take, but for the image. What they share with others is counted. */
int snapshot_measure(const char *folder, uint64_t *bytes, struct error *err);
