/*
 * libarchive keeps in memory all that the headers of one tar entry say, however much that is. So
 * whoever reads a stranger's archive gives it a ration of input for them.
 */
#pragma once

#include "base/buf.h"

#include <archive.h>

#define RATION_HEADERS_MAX (2 * MiB)

/* A zeroed one is ready. */
struct ration {
    bool applies;
    uint64_t taken;
};

/* The archive's read callback returns this, given what it would have returned. */
la_ssize_t ration_take(struct ration *ration, struct archive *archive, la_ssize_t size);

/* As archive_read_next_header(). The last entry's data must have been skipped. */
int ration_next_header(struct ration *ration, struct archive *archive,
                       struct archive_entry **header);
