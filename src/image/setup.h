/*
 * Set-up: fills a state folder with a guest kernel, stock images and Firecracker, and makes only
 * what is missing. One runs at a time, and may do so beside a daemon. All work happens in a scratch
 * folder, so one that is interrupted leaves only that, for the next to clear.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* Zeroed, it asks for the pinned release, where KVM works. */
struct setup_firecracker {
    const char *file;   /* an archive to install, whether or not KVM works */
    const char *url;    /* of a mirror */
    const char *digest; /* of another release, which then replaces the one that is there */
    bool retry;         /* though it has failed before, or KVM has */
    bool skip;
};

struct setup {
    const char *state_dir;
    const char *kernel_deb;    /* NULL to keep the kernel that is there, or else fetch Debian's */
    const char *const *images; /* names of stock images */
    size_t image_count;        /* 0 for all of them */
    uint32_t store_mib;        /* of the reflink store to move into; 0 for none */
    const char *bundle;        /* to take the kernel and the images from, in place of apt */
    const char *new_bundle;    /* to write them to afterwards */
    struct setup_firecracker firecracker;
};

/* Blocks for up to minutes, and shows progress on standard error. Sets the umask. */
int setup_run(const struct setup *setup, struct error *err);
