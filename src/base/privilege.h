/* How a process of ours stops being root. It must have one thread. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Moves into a mount namespace of its own, whose root is empty and read-only. */
int privilege_leave_files(struct error *err);

/* Becomes that user and group for good, with no capability and no way to gain one. */
int privilege_drop(uid_t uid, struct error *err);
