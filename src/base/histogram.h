/* Durations, counted in fixed buckets from 10 µs to 50 s. A zeroed one is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define HISTOGRAM_BOUNDS 21

static const uint32_t histogram_bounds_us[HISTOGRAM_BOUNDS] = {
    10,    20,     50,     100,    200,     500,     1000,    2000,     5000,     10000,    20000,
    50000, 100000, 200000, 500000, 1000000, 2000000, 5000000, 10000000, 20000000, 50000000,
};

struct histogram {
    uint64_t count, sum_ns;
    uint64_t buckets[HISTOGRAM_BOUNDS]; /* at most its bound, and over the one before */
};

static inline void histogram_add(struct histogram *histogram, uint64_t ns)
{
    histogram->count++;
    histogram->sum_ns += ns;
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        if (ns <= histogram_bounds_us[i] * 1000ULL) {
            histogram->buckets[i]++;
            return;
        }
    }
}
