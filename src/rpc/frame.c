#include "rpc/frame.h"

#include <stdbool.h>

/* A value is a tag, a big-endian length, some fixed bytes, and then what the length counts. */
struct format {
    uint8_t length_size;
    uint8_t fixed_size;
    uint8_t items_each; /* 0 if the length counts bytes, 1 for an array, 2 for a map */
};

#define TAG_NEVER_USED 0xc1

static const struct format formats[256] = {
    [0xc4] = {1},       [0xc5] = {2},       [0xc6] = {4},                     /* bin */
    [0xc7] = {1, 1},    [0xc8] = {2, 1},    [0xc9] = {4, 1},                  /* ext */
    [0xca] = {0, 4},    [0xcb] = {0, 8},                                      /* float */
    [0xcc] = {0, 1},    [0xcd] = {0, 2},    [0xce] = {0, 4}, [0xcf] = {0, 8}, /* uint */
    [0xd0] = {0, 1},    [0xd1] = {0, 2},    [0xd2] = {0, 4}, [0xd3] = {0, 8}, /* int */
    [0xd4] = {0, 2},    [0xd5] = {0, 3},    [0xd6] = {0, 5}, [0xd7] = {0, 9}, /* fixext */
    [0xd8] = {0, 17},                                                         /* fixext */
    [0xd9] = {1},       [0xda] = {2},       [0xdb] = {4},                     /* str */
    [0xdc] = {2, 0, 1}, [0xdd] = {4, 0, 1},                                   /* array */
    [0xde] = {2, 0, 2}, [0xdf] = {4, 0, 2},                                   /* map */
};

/* Measures the value at `at`, without its items. Returns false if its header is not all there. */
static bool measure(const uint8_t *at, size_t available, uint64_t *size, uint64_t *items)
{
    struct format format = formats[at[0]];
    uint64_t length = 0;

    if (available <= format.length_size)
        return false;
    for (unsigned i = 1; i <= format.length_size; i++)
        length = length << 8 | at[i];

    if (at[0] >= 0x80 && at[0] <= 0x9f) {
        length = at[0] & 0x0f;
        format.items_each = at[0] < 0x90 ? 2 : 1;
    } else if (at[0] >= 0xa0 && at[0] <= 0xbf) {
        length = at[0] & 0x1f;
    }
    *size = 1U + format.length_size + format.fixed_size + (format.items_each ? 0 : length);
    *items = length * format.items_each;
    return true;
}

ssize_t frame_scan(struct frame_scanner *scanner, const uint8_t *data, size_t size,
                   struct error *err)
{
    ssize_t whole;

    while (scanner->size == 0 || scanner->depth > 0) {
        uint64_t value_size, items;

        if (scanner->size >= size ||
            !measure(data + scanner->size, size - scanner->size, &value_size, &items))
            return 0;
        if (data[scanner->size] == TAG_NEVER_USED)
            return error_set(err, HUTCH_ERR_INVALID_FRAME, "byte 0xc1 is not MessagePack");

        if (scanner->size + value_size > RPC_FRAME_MAX)
            return error_set(err, HUTCH_ERR_TOO_LARGE,
                             "a frame is over %llu bytes; send bulk data as a stream",
                             RPC_FRAME_MAX);
        if (scanner->items + items > RPC_FRAME_ITEMS_MAX)
            return error_set(err, HUTCH_ERR_TOO_LARGE, "a frame holds over %d values",
                             RPC_FRAME_ITEMS_MAX);
        if (items > 0 && scanner->depth == RPC_FRAME_DEPTH_MAX)
            return error_set(err, HUTCH_ERR_TOO_LARGE, "a frame is nested over %d deep",
                             RPC_FRAME_DEPTH_MAX);

        /* Only now, so that what was refused is refused again. */
        scanner->size += value_size;
        scanner->items += items;
        if (items > 0) {
            scanner->left[scanner->depth++] = (uint32_t)items;
            continue;
        }
        while (scanner->depth > 0 && --scanner->left[scanner->depth - 1] == 0)
            scanner->depth--;
    }
    if (scanner->size > size)
        return 0;

    whole = (ssize_t)scanner->size;
    scanner->size = scanner->items = 0;
    return whole;
}
