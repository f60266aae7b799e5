/*
 * The guest kernel in a state folder. These calls block.
 *
 *     kernel/kernel.json
 *     kernel/vmlinux
 *     kernel/modules/NN-NAME.ko    for the initramfs, in the order of loading
 *     kernel/vsock_loopback.ko     for trying the vsock link from inside a guest
 */
#pragma once

#include "base/digest.h"

#define KERNEL_FOLDER "kernel"
#define KERNEL_DESCRIPTION "kernel.json"
#define KERNEL_FILE "vmlinux"
#define KERNEL_MODULES "modules"

/* Held to replace the folder, and to read more than one thing from it. */
#define KERNEL_LOCK "kernel.lock"

struct kernel {
    char release[128];
    char digest[DIGEST_SIZE];         /* of vmlinux and the modules */
    char package_digest[DIGEST_SIZE]; /* of the file that they came from */
};

/* Fails with `not_found` if there is none. */
int kernel_load(const char *state_dir, struct kernel *kernel, struct error *err);

/*
 * Makes the kernel in the package `deb` the state folder's. `scratch` is a folder on the same file
 * system, which the caller clears afterwards.
 */
int kernel_install(const char *state_dir, const char *deb, const char *scratch,
                   struct kernel *kernel, struct error *err);

/* The same for a finished kernel folder that is in `scratch`. */
int kernel_adopt(const char *state_dir, const char *scratch, struct kernel *kernel,
                 struct error *err);

/* Fails unless a release such as "6.12.9-cloud-amd64" is new enough for a guest. */
int kernel_check_release(const char *release, struct error *err);
