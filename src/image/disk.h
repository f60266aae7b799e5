/* A sandbox's own disk. */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define DISK_MIN_MIB 8

/* Makes a new sparse file, mode 0600, that holds an empty ext4 file system. Blocks. */
int disk_create(const char *path, uint32_t size_mib, struct error *err);
