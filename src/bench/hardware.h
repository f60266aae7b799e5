/* The machine that this runs on. Since the socket is a local one, that is the daemon's too. */
#pragma once

#include <jansson.h>

/* The report's `host`. It leaves out what cannot be found, and the host's name. */
json_t *hardware_describe(void);
