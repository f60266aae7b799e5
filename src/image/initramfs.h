/* The archive that a guest's kernel starts from, laid out as base/guest.h says. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Appends it to `out`. The same agent and folder of modules always give the same bytes. Blocks. */
int initramfs_make(const struct buf *agent, const char *modules, struct buf *out,
                   struct error *err);
