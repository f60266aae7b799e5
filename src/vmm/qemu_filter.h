/* The system calls that a jailed QEMU may make. */
#pragma once

#include "base/error.h"

/* What a QEMU that is restoring gets when it opens its memory file. qemu_filter.c says why. */
#define QEMU_MEMORY_FD 0

/* Returns a new descriptor that holds the compiled filter, or -1. Any thread may call it. */
int qemu_filter_open(struct error *err);
