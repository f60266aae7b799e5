/* The rules of relay.c, for whoever else calls a guest on a client's behalf. */
#pragma once

#include "rpc/peer.h"

/* Fails if the guest has its fill of clients' calls. */
int relay_check_room(const struct rpc_peer *guest, struct error *err);

/* The error of a call to `guest` as a client may hear it: `err`, which may be NULL, or `spare`. */
const struct error *relay_vet(const struct rpc_peer *guest, const struct error *err,
                              struct error *spare);
