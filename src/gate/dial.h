/* Asking the daemon for a connected socket. */
#pragma once

#include "rpc/schema.h"

#include "base/error.h"

/* Without `err`, `fd` is the callback's, to be closed with gate_hang_up(). */
typedef void dial_fn(void *arg, int fd, uint32_t flow, const struct error *err);

/* Unless this fails or is cancelled, `done` runs once, later. */
struct dial *dial_start(const struct inner_egress_dial_params *params, dial_fn *done, void *arg,
                        struct error *err);

/* Takes NULL. */
void dial_cancel(struct dial *dial);
