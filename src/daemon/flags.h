/* hutchd's command line. */
#pragma once

#include "daemon/config.h"

/* Reads the configuration file, and applies the flags over it. Exits after --help or --version. */
int flags_apply(struct config *config, bool *probe, int argc, char **argv, struct error *err);
