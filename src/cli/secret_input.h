/* Reading a secret's value from its owner. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/*
 * Reads `file`, or standard input if that is NULL or "-"; from a terminal, one line that is not
 * shown. It drops one final line break, and a byte-order mark.
 */
int secret_input(const char *file, struct buf *value, struct error *err);
