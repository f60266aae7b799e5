/*
 * From a tree to a pax archive, with numeric owners, hard links and times to the nanosecond. It
 * blocks. Its memory grows only with files of which it has not yet met every hard link.
 */
#pragma once

#include "base/error.h"

#include <hutch/types.h>

struct pack_options {
    const char *name; /* for the top; by default `.` for a folder, and otherwise its own */
    bool follow;      /* a link at the top */
    bool xattrs;
    bool one_file_system;
};

/* After a failure the archive stops short, and holds no file that looks whole and is not. */
int pack_tree(const char *path, int fd, const struct pack_options *options,
              struct hutch_file_tally *tally, struct error *err);
