/* The checks of a host that is to run strangers' code. Sandboxes work without them, so none fails.
 */
#pragma once

#include "cli/checks.h"

check_fn advise_firecracker;
check_fn advise_swap;
check_fn advise_ksm;
check_fn advise_smt;
check_fn advise_vm_creation;
check_fn advise_timers;
check_fn advise_state_mount;
check_fn advise_state_access;
