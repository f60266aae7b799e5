/* How long each step of each operation takes. Their names are ours, so there are only so many. */
#pragma once

#include "base/histogram.h"
#include "base/list.h"
#include "base/map.h"

struct timing {
    char *operation;
    const char *step;
    struct histogram durations;
    struct list node;
};

struct timings {
    struct list all; /* in the order in which they first ran */
    struct map by_name;
};

void timings_init(struct timings *timings);
void timings_fini(struct timings *timings);

/* The operation's name comes in two parts. `step` is not copied. */
void timings_add(struct timings *timings, const char *operation, const char *suffix,
                 const char *step, uint64_t ns);
