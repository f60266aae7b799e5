/* Finding Firecracker and its jailer, and refusing the versions that are known to fail us. */
#pragma once

#include "vmm/host.h"

/* Fills in the host's `program`, `program_jailer` and `version`. Blocks. */
int firecracker_find(struct vmm_host *host, struct error *err);
