/* The guest's interfaces, route and resolver. They are the same in every guest: see guest.h. */
#pragma once

#include "base/error.h"

/* It comes after rootfs_furnish(), and blocks. */
int network_raise(struct error *err);
