/*
 * Running the host's programs for set-up. A tool gets mount and PID namespaces of its own and dies
 * with its caller, so however set-up ends it leaves no mount and no process. Of the environment it
 * sees only what tells apt how to reach the network.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <stdbool.h>

#define tool_argv(...) ((const char *const[]){__VA_ARGS__, NULL})

struct tool {
    const char *const *argv;
    const char *package; /* the Debian package that has it */
    const char *cwd;     /* NULL for ours */
    struct buf *output;  /* takes its standard output; if NULL, that is shown as progress too */
    const char *advice;  /* what to do if it fails; may be NULL */
};

/* Runs it to its end, and shows what it prints on standard error as progress. */
int tool_run(const struct tool *tool, struct error *err);

/* Fails, saying how to get it, if the program is not installed. */
int tool_require(const char *name, const char *package, struct error *err);
