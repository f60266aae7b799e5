/* The user's terminal, while it stands in for a command's. */
#pragma once

#include <hutch/types.h>

/* That of the first standard descriptor that has one, or else 24 by 80. */
struct hutch_terminal terminal_size(void);

/*
 * Has standard input, if it is a terminal, pass on every key as it is. Any signal that we could
 * catch and do not will restore it on its way.
 */
void terminal_make_raw(void);

/* Does nothing unless it was made raw. */
void terminal_restore(void);
