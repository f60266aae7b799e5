/* The guest's file systems: the image, under an overlay on the sandbox's disk, and the kernel's. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

#define ROOTFS_CGROUPS "/sys/fs/cgroup"

/* Gives the initramfs a /dev. */
int rootfs_mount_devices(struct error *err);

/* Finds the two disks, makes their overlay the root, and empties the initramfs. */
int rootfs_switch(struct error *err);

/* Whether the disk has been booted before, so that what is on it may be the user's work. */
bool rootfs_is_used(void);

/* Adds what programs expect of a root, whatever the image has in its place. */
int rootfs_furnish(struct error *err);

/* At an absolute path and above it, a folder or a link to one stays. Anything else gives way. */
int rootfs_claim_folder(const char *path, struct error *err);

/* Makes an empty file in place of whatever is at `path`. Returns a descriptor to write, or -1. */
int rootfs_claim_file(const char *path, struct error *err);

/* The same, with contents. */
int rootfs_put_file(const char *path, const char *text, struct error *err);
