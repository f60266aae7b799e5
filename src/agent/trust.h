/* guest.trust: makes the programs of any image accept the certificates that a gate presents. */
#pragma once

#include <hutch/types.h>

/* For the programs that do not use the system's store. Empty until the call has succeeded. */
struct hutch_pairs trust_variables(void);
