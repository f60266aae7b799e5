/* Numbers as people write them, in flags and in the configuration. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* A whole number from `min` to `max`. */
int units_count(const char *text, uint64_t min, uint64_t max, uint64_t *count, struct error *err);

/* "512M", "512MiB", "1.5 GB": every suffix is a power of 1024. A bare number is MiB. */
int units_mib(const char *text, uint32_t *mib, struct error *err);

/* "250ms", "1.5s", "10m", "2h", "7d". A bare number is seconds. */
int units_ms(const char *text, uint64_t *ms, struct error *err);

/* A number above zero, with or without a fraction. */
int units_ratio(const char *text, double *ratio, struct error *err);
