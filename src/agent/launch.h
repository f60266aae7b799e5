/* From a command to a running program, in a session of its own. */
#pragma once

#include "agent/cgroup.h"

#include <hutch/types.h>
#include <sys/types.h>

struct command {
    struct hutch_strings argv; /* ends with a NULL beyond its count */
    struct hutch_pairs env;
    const char *cwd, *user;                /* NULL for the sandbox's */
    const struct hutch_terminal *terminal; /* NULL unless its input is one */
    bool from_home;                        /* `cwd` is for sandbox_resolve_from() */
};

/*
 * Returns the child's pid once it has become the program, or -1. `stdio` stays the caller's, and
 * its first may be -1 for /dev/null.
 */
pid_t launch(const struct command *command, const struct cgroup *cgroup, const int stdio[3],
             struct error *err);
