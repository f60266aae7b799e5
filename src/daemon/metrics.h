/* What the daemon reports about itself. docs/operations.md lists it. */
#pragma once

#include "daemon/exposition.h"
#include "daemon/operations.h"

/* What the loop knows. It visits no sandbox, so a thousand cost no more than one. */
void metrics_collect(struct operations *operations, struct exposition *out);

/* What only the kernel knows. A figure that it does not give is left out. Blocks. */
void metrics_measure(const struct host *host, struct exposition *out);
