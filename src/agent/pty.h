/* The terminal between the agent and a command that asked for one. */
#pragma once

#include "base/error.h"

#include <hutch/types.h>

/* Fills in `ends` as for a pipe that the agent reads: its non-blocking master, then the slave. */
int pty_open(int ends[2], const struct hutch_terminal *size, struct error *err);

/* If that is a change, the foreground job gets SIGWINCH. */
int pty_resize(int master, const struct hutch_terminal *size, struct error *err);

/* The key that means the end of input. */
char pty_eof_key(int master);
