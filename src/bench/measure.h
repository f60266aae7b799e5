/* One case as it runs: what its rounds work with, and what they have found. */
#pragma once

#include "bench/series.h"
#include "bench/session.h"

#define MEASURE_SERIES_MAX 8
#define NO_ROOM "it would take more than half of the room that is free"

struct measure {
    struct session *session;

    struct hutch_sandbox_create_params create;
    const char *argv[3];
    struct hutch_strings command;
    uint32_t copies;        /* in a fork */
    char subject[ID_SIZE];  /* what a round works on, unless it makes its own */
    char snapshot[ID_SIZE]; /* of the last fork */
    json_t *held;           /* its keys are the sandboxes that are still there */
    uint32_t releasing;

    const char *skipped; /* why, if it was */
    uint32_t concurrency;
    double rate;
    bool has_throughput; /* its rounds were not held up by anything but each other */
    uint64_t began_ns, busy_ns, received_bytes;
    json_t *metrics_before;

    struct series latency, steps[MEASURE_SERIES_MAX], sources[MEASURE_SERIES_MAX];
    json_t *errors, *figures;
    uint64_t failures;
    uint32_t failures_in_a_row;
};

void measure_init(struct measure *measure, struct session *session);
void measure_fini(struct measure *measure);

/* Marks the start of what counts, unless that has been done. */
void measure_begin(struct measure *measure);

/* Adds to the series of that name, which must be a literal, among `steps` or `sources`. */
void measure_add(struct measure *measure, struct series *group, const char *name, uint64_t began_ns,
                 uint64_t ns);

/* Errors of one step and code are counted together, under the first one's message. */
void measure_fail(struct measure *measure, const char *step, const char *code, const char *message,
                  uint64_t count);

/* Makes the first error `err`, and returns -1. */
int measure_blame(const struct measure *measure, struct error *err);

/* Whether there is no use in more rounds. */
bool measure_stopped(const struct measure *measure);

/* How many of `wanted` sandboxes there is room for, beside those that are held. It may be 0. */
uint32_t measure_fit(struct measure *measure, uint32_t wanted);

/* Destroys the sandboxes that are held, even if the session has been stopped. */
void measure_release(struct measure *measure);

/* Adds what was found to a result. Errors that come later still show in it. */
void measure_report(struct measure *measure, json_t *result);
