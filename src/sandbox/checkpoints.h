/* Rolling checkpoints: snapshots on a schedule, thinned out as they age. */
#pragma once

#include "sandbox/retention.h"
#include "sandbox/task.h"

struct checkpoints {
    struct hutch_tier tiers[TIERS_MAX];
    const struct hutch_tier *items[TIERS_MAX];
    uint64_t taken_ms; /* the last one's time, or when the machine started */
    uint64_t tried_ms;
    ev_timer timer;
    struct task task;
};

void checkpoints_init(struct sandbox *sandbox);
void checkpoints_set(struct sandbox *sandbox, const struct hutch_tier *const *tiers, size_t count);

/* For whenever its state or its schedule has changed. */
void checkpoints_review(struct sandbox *sandbox);

void checkpoints_fini(struct sandbox *sandbox);
