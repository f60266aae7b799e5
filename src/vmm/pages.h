/* Reads what another process has changed in its private mapping of a file. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/*
 * Writes the pages that no longer come from `mapped` to the same places in `copy`, a clone of it.
 * The process must map the whole file in one piece, and leave that memory alone meanwhile. Blocks.
 */
int pages_copy_changed(pid_t pid, const char *mapped, const char *copy, struct error *err);
