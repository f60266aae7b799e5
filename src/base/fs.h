/* Whole-file and whole-tree operations. All of them block: in the daemon, they are for workers. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* A formatted path that lives to the end of the enclosing block. */
#define fs_path(...) fs_format_path((char[PATH_MAX]){0}, __VA_ARGS__)

/* A path that does not fit comes out empty, which no call accepts, and never cut short. */
const char *fs_format_path(char path[PATH_MAX], const char *format, ...) printf_like(2);

/* Appends the file to `out`. One that is longer than `limit` is an error. */
int fs_read(const char *path, size_t limit, struct buf *out, struct error *err);

int fs_write_all(int fd, const void *data, size_t size, struct error *err);

int fs_write_at(int fd, const void *data, size_t size, off_t offset, struct error *err);

/* Puts new contents under `path` in one step, on stable storage. */
int fs_replace(const char *path, const void *data, size_t size, mode_t mode, struct error *err);

/* Puts a file's contents, or a folder's names, on stable storage. It follows no link. */
int fs_sync(const char *path, struct error *err);

/* Writes a value to a file of the kernel's, in /proc or /sys. */
int fs_tell(const char *path, const char *value, struct error *err);

/* Makes a folder and its missing parents. `mode` applies to the folder alone. */
int fs_make_dirs(const char *path, mode_t mode, struct error *err);

/* Removes a file or tree, following no link and crossing no mount. It need not exist. */
int fs_remove(const char *path, struct error *err);

/*
 * Calls `visit` with each name in a folder, in sorted order, until it fails. Names that start with
 * a dot are passed over. A folder that does not exist is empty.
 */
int fs_each(const char *path, int (*visit)(void *arg, const char *name, struct error *err),
            void *arg, struct error *err);

/* Copies a regular file to a new inode: a reflink where possible, otherwise a sparse copy. */
int fs_clone(const char *from, const char *to, mode_t mode, struct error *err);

/* The same for a file that is not trusted. One that is longer than `limit` is an error. */
int fs_clone_within(const char *from, const char *to, mode_t mode, uint64_t limit,
                    struct error *err);

struct fs_space {
    uint64_t size, free; /* in bytes */
};

/* Of the file system that `path` is on. What it keeps for root alone is not free. */
int fs_measure(const char *path, struct fs_space *space, struct error *err);

/* Whether clones in this folder are reflinks. */
bool fs_has_reflinks(const char *folder);

/* Hard-links a file that nobody will write, or clones it if it is on another file system. */
int fs_share(const char *from, const char *to, struct error *err);
