/* What can be measured. */
#pragma once

#include "bench/load.h"

struct bench_case;

typedef void case_fn(struct measure *measure, const struct bench_case *self);

struct bench_case {
    const char *scenario, *variant;
    case_fn *run; /* what it leaves held is destroyed for it */
    const struct bench_step *script;
    uint32_t rounds; /* by default */
    bool pooled;
    const char *about;
};

/* In the order in which they run. */
extern const struct bench_case cases[];
extern const size_t case_count;

/* Makes the measure's subject, and runs the command in it. */
bool case_prepare_subject(struct measure *measure);

/* The load that the plan's rate, concurrency, rounds and duration ask for. */
struct load case_steady_load(struct measure *measure, const struct bench_case *self);

case_fn density_run;

extern const struct bench_step egress_script[];
case_fn egress_run_inspected, egress_run_opaque;
int egress_check_url(const char *url, struct error *err);
