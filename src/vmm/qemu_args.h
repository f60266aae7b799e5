/* QEMU's command line. Paths in it are relative to the jail's root. */
#pragma once

#include "vmm/vmm.h"

#define QEMU_ARGS_MAX 96

/* The descriptors that QEMU starts with, beyond those of jail.h and qemu_filter.h. */
enum { QEMU_MONITOR_FD = 4, QEMU_LINK_FD, QEMU_STATE_FD, QEMU_TAP_FD, QEMU_FD_COUNT };

/* A zeroed one is empty. It always ends with NULL. */
struct qemu_args {
    const char *items[QEMU_ARGS_MAX];
    size_t count;
};

void qemu_args_fini(struct qemu_args *args);
void qemu_args_add(struct qemu_args *args, const char *format, ...) printf_like(2);

/* Appends the program and its options, for a guest that is to boot or to be restored. */
void qemu_args_describe(struct qemu_args *args, const struct vmm_host *host, struct vmm_size size,
                        bool boot);
