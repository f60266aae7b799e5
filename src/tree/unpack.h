/*
 * From a tar archive that nobody trusts to a tree. It blocks, and needs constant memory.
 *
 * With zeroed options, nothing outside the folder is made or changed, whatever the archive says and
 * whatever links the folder holds. Names with `..` are refused, and a leading `/` is dropped.
 *
 * A file appears whole or not at all, and replaces a file or link without writing through it. A
 * folder that is already there keeps its owner and mode. A folder never replaces anything else, nor
 * anything else a folder.
 */
#pragma once

#include "base/error.h"

#include <hutch/types.h>

struct unpack_options {
    const char *name; /* if set, the archive's `.` is this folder in the destination */
    bool follow;      /* links on the way to an entry, wherever they lead */
    bool owners;
    bool xattrs;
    bool special; /* make devices and pipes, and keep set-id and sticky bits */
};

/* `path` must be a folder. Reads `fd` to its end, unless it fails. */
int unpack_tree(int fd, const char *path, const struct unpack_options *options,
                struct hutch_file_tally *tally, struct error *err);
