/* hutchd's command line. It is kept, since it still overrides the file at each reload. */
#pragma once

#include "daemon/config.h"

struct flags {
    enum { MODE_SERVE, MODE_PROBE, MODE_CHECK } mode;
    const char *config; /* NULL if none was named, and the usual one was not there */
    struct assignments {
        char **items; /* SECTION.KEY=VALUE, in order */
        size_t count;
    } defaults, overrides;
};

/* Exits after --help or --version. Even a failure needs flags_fini(). */
int flags_parse(struct flags *flags, int argc, char **argv, struct error *err);
void flags_fini(struct flags *flags);

/* The configuration file, or NULL if there is none. Blocks. */
const char *flags_config_path(const struct flags *flags);

/* Applies the defaults, the file and the overrides, in that order. Blocks. */
int flags_apply(const struct flags *flags, struct config *config, struct error *err);
