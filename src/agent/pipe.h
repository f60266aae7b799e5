/* The pipes between the agent and a command. */
#pragma once

#include "base/error.h"

enum pipe_end { PIPE_READ, PIPE_WRITE };

/* Only the agent's end, `ours`, is non-blocking. Any user can reopen it as /dev/stdout and so on.
 */
int pipe_open(int ends[2], enum pipe_end ours, struct error *err);

/* Takes over a reading end, and discards what comes until the last writer has gone. */
void pipe_drain(int fd);
