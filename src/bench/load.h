/*
 * Runs rounds of a script, many at a time, on the one connection.
 *
 * In a closed loop, a round starts when another ends. In an open one each has its appointed time,
 * and its latency counts from then even if it could not start: otherwise a stall would hold back
 * the very rounds that should have shown it.
 */
#pragma once

#include "base/list.h"
#include "bench/measure.h"

struct round;

struct bench_step {
    const char *name;
    void (*start)(struct round *round); /* makes calls, and gives each to round_await() */
    bool timed;  /* a round's latency is from the first such step to the end of the last */
    bool always; /* it runs even if the round has failed or been stopped */
};

struct load {
    const struct bench_step *script; /* ends with a zeroed row */
    uint32_t concurrency;
    uint32_t rounds;      /* it ends after so many, */
    uint64_t duration_ms; /* or once this has passed, unless it is 0 */
    double rate;          /* 0 for a closed loop */
    bool rehearsal;       /* only its errors count */
};

#define ROUND_LAPS_MAX MEASURE_SERIES_MAX

struct round {
    struct measure *measure;
    struct buf sandboxes; /* the ids that it has made, ID_SIZE each */
    const char *source;   /* of its create */

    /* The rest is load.c's. */
    struct drive *drive;
    struct list node;
    const struct bench_step *step;
    struct buf calls; /* of this step */
    uint32_t pending;
    bool failed;
    uint64_t step_ns, from_ns, to_ns;
    struct {
        const char *name;
        uint64_t ns;
    } laps[ROUND_LAPS_MAX];
    size_t lap_count;
};

/* Returns when every round has ended: true if all were run, and none failed. */
bool load_run(struct measure *measure, const struct load *load);

/* For steps. `call` is what a function of libhutch returned, and so may be 0. */
void round_await(struct round *round, uint32_t call);

/* Ends one call. The round may be gone afterwards. */
void round_answer(struct round *round, const struct hutch_error *error);

/* For a call that worked, with an outcome that will not do. round_answer() must still follow. */
void round_fail(struct round *round, const char *code, const char *message);

/* Adds to the breakdown, as each step does by itself. `name` must be a literal. */
void round_lap(struct round *round, const char *name, uint64_t ns);
