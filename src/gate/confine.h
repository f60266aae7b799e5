/* How a fork of the nursery loses everything but its four descriptors. */
#pragma once

#include "gate/nursery.h"
#include "rpc/schema.h"

#include "base/error.h"

/* A gate's descriptors are numbered from here, in the order of nursery.h. */
#define CONFINE_FIRST_FD 3

/* For the nursery, once: all that gates can share. It leaves the host's network. */
int confine_prepare(struct error *err);

/* The first stage, once it is in its cgroups: namespaces, descriptors, limits and user. */
int confine_enter(const struct inner_nursery_spawn_params *params, const int fds[GATE_FDS],
                  struct error *err);

/* The last, before the guest is heard: the log, and system calls. */
int confine_seal(struct error *err);
