/* Picking up where an earlier daemon left off, however it ended. */
#pragma once

#include "sandbox/host.h"

/* Loads the sandboxes, takes over their machines, and removes every other machine. Blocks. */
int recover_sandboxes(struct host *host, struct error *err);

/* Then: the slots' namespace, from the first of those machines that yields it, or -1. Blocks. */
int recover_network(struct host *host);

/* Once the host has a namespace: takes over their slots, and removes every other TAP. Blocks. */
int recover_slots(struct host *host, struct error *err);

/* Once the rest of the host is ready: reconnects to them, and brings back the lost. */
void recover_resume(struct host *host);
