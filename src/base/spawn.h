/* Starting other programs. These calls block: in the daemon, they are for workers. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <limits.h>
#include <stdbool.h>

struct spawn {
    const char *const *argv; /* argv[0] is looked up in PATH unless it has a slash */
    const char *const *env;  /* NULL to inherit ours */
    const char *cwd;         /* NULL to inherit ours */
    const int *fds;          /* fds[i] becomes the child's descriptor i; -1 is /dev/null */
    int fd_count;            /* standard descriptors beyond this count are /dev/null too */
    bool detached;           /* a session of its own, and PID 1 of a new namespace */
};

/* Returns a pidfd for the child, which the caller must reap, or -1. */
int spawn_start(const struct spawn *spawn, struct error *err);

/* Waits for a child to end and reaps it. Returns its status as a shell would give it. */
int spawn_reap(int pidfd);

/*
 * Runs a program to its end, and appends what it printed to `output` (which may be NULL). Unless it
 * exits with 0 within `timeout_ms`, the error quotes the end of that.
 */
int spawn_run(const struct spawn *spawn, unsigned timeout_ms, struct buf *output,
              struct error *err);

/* Finds an executable in PATH or the system's usual folders. */
int spawn_find(const char *name, char path[PATH_MAX], struct error *err);

/* Finds one of our own programs: beside the running one, or where `make install` put it. */
int spawn_find_own(const char *name, char path[PATH_MAX], struct error *err);
