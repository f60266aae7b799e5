/* Durations, every one of them kept. A zeroed series is empty. */
#pragma once

#include "base/buf.h"

#include <jansson.h>

struct series {
    const char *name;
    struct buf samples;
};

/* `at_ns` is when it began, from the start of its measure. */
void series_add(struct series *series, uint64_t at_ns, uint64_t ns);
size_t series_count(const struct series *series);
void series_fini(struct series *series);

/*
 * Each of these reorders a series, which must not be empty. Percentiles are by nearest rank, so
 * each is a duration that was measured.
 */

/* The count, the mean, and the percentiles that there are enough samples for. */
json_t *series_summary(struct series *series);

/* Pairs of a percentile and its microseconds, ever closer together towards the tail. */
json_t *series_curve(struct series *series);

/* The median and the maximum, in equal stretches of time. */
json_t *series_timeline(struct series *series);
