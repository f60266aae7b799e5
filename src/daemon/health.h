/* Whether the daemon can do its work. Judging that reads only what the loop already knows. */
#pragma once

#include "sandbox/host.h"

#define TROUBLES (HUTCH_TROUBLE_WORKERS + 1)

struct health {
    enum hutch_health status;
    const char *troubles[TROUBLES]; /* a literal for each that it has */
};

/* It also replaces a helper that has died, as otherwise only a guest's next packet would. */
struct health health_assess(struct host *host);

/* One line, such as "degraded: the audit file cannot be written". The result is in `text`. */
const char *health_describe(const struct health *health, struct buf *text);
