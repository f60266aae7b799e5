/* The x86 kernel's packaged form. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Appends the ELF kernel inside to `vmlinux`. A VMM starts that one with no decompressing. */
int bzimage_extract(const struct buf *bzimage, struct buf *vmlinux, struct error *err);
