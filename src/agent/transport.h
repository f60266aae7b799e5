/* The guest's end of the link, and the device that carries it. */
#pragma once

#include "rpc/peer.h"

/* Serves the host over whichever device the kernel's command line names. */
int transport_start(const struct rpc_service *service, struct error *err);
