/* Reading archives and compressed data into memory. Nothing here writes a file. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* `path` is the archive's word. The visitor may keep `contents`, by zeroing the original. */
typedef int unpack_visit_fn(void *arg, const char *path, struct buf *contents, struct error *err);

/* Calls `visit` with each regular file, until it fails. The archive may be compressed. */
int unpack_tar(const struct buf *tar, unpack_visit_fn *visit, void *arg, struct error *err);

/* The same for what a Debian package would install. Those paths have no leading slash. */
int unpack_deb(const char *deb, unpack_visit_fn *visit, void *arg, struct error *err);

/* Appends `data` to `out`, without whatever compression it has. */
int unpack_bytes(const void *data, size_t size, struct buf *out, struct error *err);
