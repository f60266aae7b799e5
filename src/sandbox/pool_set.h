/* Which pools there are: the one that the settings ask for, and those that callers have set. */
#pragma once

#include "sandbox/pool.h"

#define POOLS_MAX 64

/* Sets up the pool from the settings, and then those that callers have set. Blocks. */
int pools_load(struct pools *pools, struct error *err);

/* Makes the pool from the settings what they now say, even if a caller had set it. */
void pools_reconfigure(struct pools *pools);

/* Sets a pool's size, and stores that. `info` lasts as long as `params`, until the loop runs. */
int pools_set(struct pools *pools, const char *caller, const struct hutch_pool_set_params *params,
              struct hutch_pool *info, struct error *err);
