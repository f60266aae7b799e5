/* Charts, as SVG for a page. Each has a line for every result, whose class is "sN" by its place. */
#pragma once

#include "base/buf.h"

#include <jansson.h>

/* Latency by percentile, with the tail spread out. */
void plot_percentiles(struct buf *out, const json_t *results);

/* The median latency over time, and the maximum. */
void plot_timeline(struct buf *out, const json_t *results);
