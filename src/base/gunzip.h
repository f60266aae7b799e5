/* gzip, by zlib: libarchive does not verify its checksums, and a root tar has no other. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>
#include <zlib.h>

/* A zeroed one is ready. Set the stream's `next_in` and `avail_in` when that has run out. */
struct gunzip {
    z_stream stream;
    bool started;
    bool whole; /* the input may end here */
};

static inline bool gunzip_recognizes(const unsigned char *data, size_t size)
{
    return size >= 2 && data[0] == 0x1f && data[1] == 0x8b;
}

/* Returns how many bytes it made, which is 0 only if it needs more input; or -1. */
ssize_t gunzip_run(struct gunzip *gunzip, void *out, size_t size, struct error *err);
void gunzip_fini(struct gunzip *gunzip);
