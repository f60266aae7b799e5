/* Picking up where an earlier daemon left off, however it ended. */
#pragma once

#include "sandbox/host.h"

/* Loads the sandboxes, takes over their machines, and removes every other machine. Blocks. */
int recover_sandboxes(struct host *host, struct error *err);

/* Once the rest of the host is ready: reconnects to them, or marks them failed. */
void recover_resume(struct host *host);
