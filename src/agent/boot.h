/* From the initramfs to a root that looks like a container's. Everything here blocks. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/* Afterwards standard input is /dev/null, and the other two are the console. */
int boot(struct error *err);

/* Devices appear in their own time. Asks `found` until it says yes, or for too long. */
bool boot_await(bool (*found)(void *arg), void *arg);
