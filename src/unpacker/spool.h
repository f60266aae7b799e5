/* Files that are written in order. One, the spool, has the contents of every file that is met. */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define SPOOL_BLOCK_SIZE (128 * KiB)

struct spool {
    int fd;
    uint32_t reserve_mib; /* what must stay free on the disk */
    uint64_t size;
    uint64_t checked; /* up to this size, there is known to be room */
};

struct extent {
    uint64_t offset, size;
};

int spool_append(struct spool *spool, const void *data, size_t size, struct error *err);

/* Takes bytes from the front of `rest`, and returns how many that was: `size`, if it has them. */
ssize_t spool_take(const struct spool *spool, struct extent *rest, void *data, size_t size,
                   struct error *err);
