/* The checksums of a file: one for each chunk, as `snapshot_file` in stored.toml has them. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <hutch/types.h>

/* A file that never changes, and its checksums for the same size of chunk. */
struct survey_hint {
    const char *path;
    struct hutch_bytes checksums;
};

/*
 * Appends them to `checksums`, and gives the file's size. Holes are not read, and neither are
 * chunks that are reflinks of the same place in the hint's file. `hint` may be NULL. Blocks.
 */
int survey_file(const char *path, size_t chunk_size, const struct survey_hint *hint, uint64_t *size,
                struct buf *checksums, struct error *err);
