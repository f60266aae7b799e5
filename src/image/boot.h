/* What every guest boots from: the kernel, and an initramfs made of the agent and its modules. */
#pragma once

#include "base/digest.h"

#include <limits.h>

struct boot_files {
    char release[128];        /* the kernel's */
    char digest[DIGEST_SIZE]; /* changes whenever either file does */
    /* Root's, and readable by all. A later call may replace them, but never writes to them. */
    char kernel[PATH_MAX], initramfs[PATH_MAX];
};

/*
 * Finds the kernel that `hutch setup` left, and makes the initramfs unless it is up to date. It
 * blocks, though only for milliseconds when there is nothing to make.
 */
int boot_files_prepare(const char *state_dir, const char *agent, struct boot_files *files,
                       struct error *err);
