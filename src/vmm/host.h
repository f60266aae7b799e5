/* What all of a daemon's VMMs share: the back end, and the host's means of confining them. */
#pragma once

#include "rpc/schema.h"
#include "vmm/cgroup.h"
#include "vmm/uids.h"

#include <ev.h>
#include <hutch/types.h>
#include <limits.h>
#include <sys/utsname.h>

/* Raise it when hutch changes the virtual hardware, so that older memory cannot be resumed. */
#define VMM_LAYOUT 4

struct vmm_settings {
    char *backend;       /* NULL for the best that works */
    char *firecracker;   /* a folder; NULL to look in the state folder, then in PATH */
    char *qemu;          /* NULL to look in PATH */
    char *cgroup_parent; /* NULL for the daemon's own */
    uint32_t uid_base;
    uint32_t disk_mib_per_s, disk_iops; /* for each disk of each VMM; 0 for no limit */
};

struct vmm_host {
    /* Set by vmm_host_select(). */
    const struct vmm_backend *backend;
    const char *name;
    enum hutch_isolation isolation;
    char program[PATH_MAX];
    char program_jailer[PATH_MAX]; /* if it comes with one */
    char version[128];
    uint32_t overhead_mib; /* a VMM's own memory */

    char *cpu; /* describes the host's, as far as a snapshot depends on it */
    struct utsname system;
    bool reflinks;
    char *folder;
    const char *state_dir, *kernel, *initramfs;
    const struct vmm_settings *settings;
    struct ev_loop *loop;
    struct cgroup_parent cgroups;
    struct uids uids;
    char jailer[PATH_MAX];
    uint64_t clock_rate_khz;
};

int vmm_check_settings(const struct vmm_settings *settings, struct error *err);

/* These block. What they are given must outlive the host, which must start out zeroed. */
int vmm_host_init(struct vmm_host *host, struct ev_loop *loop, const struct vmm_settings *settings,
                  const char *state_dir, const char *kernel, const char *initramfs,
                  struct error *err);
void vmm_host_fini(struct vmm_host *host);

/* The name of the nth back end that the settings allow and that offers `isolation`, best first. */
const char *vmm_host_candidate(const struct vmm_host *host, enum hutch_isolation isolation,
                               size_t index);

/* Makes that the back end of new VMMs, if it is installed. Only a boot can show that it works. */
int vmm_host_select(struct vmm_host *host, const char *backend, enum hutch_isolation isolation,
                    struct error *err);

/* Whether the state folder has reflinks. */
static inline bool vmm_host_clones_cheaply(const struct vmm_host *host)
{
    return host->reflinks;
}

/* The part of a manifest that says where its memory was saved. The strings are the host's. */
struct stored_snapshot_manifest vmm_host_describe(const struct vmm_host *host);

/* Fails with `incompatible` unless memory that was saved there can be resumed here. */
int vmm_host_check(const struct vmm_host *host, const struct stored_snapshot_manifest *saved,
                   struct error *err);
