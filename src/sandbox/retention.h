/* Which of a series of checkpoints their tiers want. */
#pragma once

#include <hutch/types.h>

#define TIERS_MAX 4 /* as in the schema */

/* Set `tiers` and `count`, and zero the rest. */
struct retention {
    const struct hutch_tier *tiers;
    size_t count;

    uint64_t period[TIERS_MAX]; /* of the last that each tier took */
    uint32_t kept[TIERS_MAX];
};

/* Takes the checkpoints' times one by one, the newest first. */
bool retention_wants(struct retention *retention, uint64_t time_ms);
