/*
 * Set-up: fills a state folder with a guest kernel and stock images, and makes only what is
 * missing. One runs at a time, and may do so beside a daemon. All work happens in a scratch folder,
 * so one that is interrupted leaves only that, for the next to clear.
 */
#pragma once

#include "base/error.h"

struct setup {
    const char *state_dir;
    const char *kernel_deb;    /* NULL to keep the kernel that is there, or else fetch Debian's */
    const char *const *images; /* names of stock images */
    size_t image_count;        /* 0 for all of them */
};

/* Blocks for up to minutes, and shows progress on standard error. Sets the umask. */
int setup_run(const struct setup *setup, struct error *err);
