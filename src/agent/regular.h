/* Using a path that a command controls, where a FIFO or a device could hang the agent. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <sys/stat.h>

/* Fails, and says what it is instead, unless `status` is a regular file's. */
int regular_require(const char *path, const struct stat *status, struct error *err);

/* Returns a non-blocking descriptor of a regular file, or -1. */
int regular_open(const char *path, struct stat *status, struct error *err);

/* Appends up to `limit` bytes, and returns how many: 0 at the end of the file, or -1. */
ssize_t regular_read(int fd, const char *path, size_t limit, struct buf *out, struct error *err);

/* Fills an empty buffer with the file, whatever size it claims. Over `limit` is `too_large`. */
int regular_read_all(int fd, const char *path, size_t limit, struct buf *out, struct error *err);

/* The same, by path. */
int regular_load(const char *path, size_t limit, struct buf *out, struct error *err);

/* In a file that holds `old`, puts `text` in place of `size` bytes. It keeps its inode. */
int regular_splice(const char *path, const struct buf *old, size_t offset, size_t size,
                   const char *text, struct error *err);
