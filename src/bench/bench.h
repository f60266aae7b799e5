/*
 * The benchmark behind `hutch bench`: a client like any other, on a daemon that may be in use.
 *
 * A *case* (cases.h) is one row of the report. It puts a *load* (load.h) on the daemon: rounds of a
 * script of calls, whose times add up in its *measure* (measure.h). The report is a JSON document,
 * and the tables (sheet.h) and the page (html.h) are made from that alone.
 *
 * All that it makes is ephemeral, or goes with something that is, and it changes no setting. So it
 * leaves nothing behind even if it is killed.
 */
#pragma once

#include "base/error.h"

#include <hutch/hutch.h>
#include <jansson.h>
#include <signal.h>

#define BENCH_ROUNDS_MAX 10000000
#define BENCH_CONCURRENCY_MAX 512
#define BENCH_COUNT_MAX 100000

/* A zero leaves the choice to each case. */
struct bench_plan {
    uint32_t cases; /* a bit for each, from bench_choose() */

    const char *image;
    uint32_t cpus, memory_mib, disk_mib;
    const char *command; /* for a shell, in place of `true` */
    const char *url;

    uint32_t rounds, concurrency, count;
    uint64_t duration_ms;
    double rate; /* rounds a second, which makes the loop open */

    bool quiet;                        /* no progress on standard error */
    const volatile sig_atomic_t *stop; /* once it is set, the run clears up and ends */
};

/* Adds "SCENARIO" or "SCENARIO:VARIANT" to the plan. */
int bench_choose(struct bench_plan *plan, const char *name, struct error *err);

/* Refuses what makes no sense. If no case was chosen, it chooses all that can run. */
int bench_check(struct bench_plan *plan, struct error *err);

/* Returns the report, as docs/benchmarking.md has it, or NULL if nothing could be measured. */
json_t *bench_run(struct hutch *hutch, const struct bench_plan *plan, struct error *err);
