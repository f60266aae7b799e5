/*
 * Finds where a MessagePack value ends, and refuses one that is over a limit.
 *
 * msgpack-c allocates from the counts that a value declares, so nothing reaches it before this
 * scanner has seen every byte that those counts promise. It allocates nothing, refuses as soon as a
 * header shows the excess, and resumes where it stopped, so a trickle of bytes costs no more than a
 * burst.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

#define RPC_FRAME_MAX (4 * MiB)
#define RPC_FRAME_ITEMS_MAX 65536
#define RPC_FRAME_DEPTH_MAX 16

/* A zeroed one is at the start of a value. */
struct frame_scanner {
    uint64_t size;  /* how far the headers so far reach */
    uint64_t items; /* how many values they have promised */
    unsigned depth;
    uint32_t left[RPC_FRAME_DEPTH_MAX]; /* values still to come in each open container */
};

/*
 * `data` starts with the value, every time. Returns its size once it is whole, and is then ready
 * for the next; 0 if more bytes are needed; or -1.
 */
ssize_t frame_scan(struct frame_scanner *scanner, const uint8_t *data, size_t size,
                   struct error *err);
