/* The daemon's own view, from `daemon.metrics`. It covers all of its clients. */
#pragma once

#include "bench/session.h"

#define METRIC_CPU "process_cpu_seconds_total"

/*
 * An object with a number for each series, under its name and labels as the daemon spells them.
 * NULL if the daemon does not give them, which is noted once.
 */
json_t *metrics_read(struct session *session);

/* A series that is absent counts as 0. */
double metrics_value(const json_t *metrics, const char *series);
double metrics_growth(const json_t *before, const json_t *after, const char *series);

/* What the daemon did in between: its CPU, the turns of its loop, and its steps. */
json_t *metrics_compare(const json_t *before, json_t *after);
