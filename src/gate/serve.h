/* A gate's life, from the fork on. */
#pragma once

#include "gate/nursery.h"
#include "rpc/schema.h"

_Noreturn void serve_sandbox(const struct inner_nursery_spawn_params *params,
                             const int fds[GATE_FDS], bool joined);
