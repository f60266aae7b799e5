/*
 * Hides secrets in what a server sends back, by writing '*' over them, so no length changes. Each
 * needle is found as it is, and with any of its bytes percent-encoded or escaped as in JSON.
 */
#pragma once

#include "base/buf.h"

/* What to hide. A zeroed one is empty. */
struct needles {
    struct buf *items;
    size_t count;
    bool may_start[256]; /* whether a match can begin with this byte */
};

/* Adds a value, and what it becomes at any place in a longer text that is encoded in base64. */
void needles_add_value(struct needles *needles, const char *value);

/* Adds this text alone. */
void needles_add(struct needles *needles, const char *text, size_t size);

/* Erases all but the first `count`. Keeping none releases everything. */
void needles_keep(struct needles *needles, size_t count);

/* A place in a stream. A zeroed one is at its start. */
struct mask {
    struct buf held; /* it may turn out to be the start of a needle */
    size_t covered;  /* how many of the next bytes are known to be part of one */
};

/* Appends to `out` all that can be judged by now. The needles may differ from call to call. */
void mask_feed(struct mask *mask, const struct needles *needles, const void *data, size_t size,
               struct buf *out);

/* Appends what was held back, since nothing more will join it. The mask is then as new. */
void mask_flush(struct mask *mask, const struct needles *needles, struct buf *out);

void mask_fini(struct mask *mask);

/* For text that is whole. */
void mask_in_place(const struct needles *needles, void *text, size_t size);
