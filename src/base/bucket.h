/* A token bucket. A zeroed one is full. Times are in seconds, from any one clock. */
#pragma once

#include <stdbool.h>
#include <sys/param.h>

struct bucket {
    double spent, at;
};

struct rate {
    double per_s, burst;
};

static inline double bucket_left(struct bucket *bucket, struct rate rate, double now)
{
    bucket->spent = MAX(0, bucket->spent - MAX(0, now - bucket->at) * rate.per_s);
    bucket->at = now;
    return rate.burst - bucket->spent;
}

/* Takes one token, if there is one. */
static inline bool bucket_take(struct bucket *bucket, struct rate rate, double now)
{
    if (bucket_left(bucket, rate, now) < 1)
        return false;
    bucket->spent++;
    return true;
}
