/* What a back end provides, and what it may use. For this folder only. */
#pragma once

#include "base/fs.h"
#include "vmm/vmm.h"

/* A path in a VMM's folder, and one in its jail. */
#define vmm_path(vmm, name) fs_path("%s/%s", (vmm)->folder, name)
#define vmm_jail_path(vmm, name) fs_path("%s/root/%s", (vmm)->folder, name)

/* In a VMM's folder from the start of a save until VMM_SAVE is known to have worked. */
#define VMM_SAVING_MARK "saving"

struct vmm_backend {
    const char *name;
    bool emulates; /* it can do without KVM */

    /* Finds the program, and fills in the host's `program`, `version` and `overhead_mib`. */
    int (*discover)(struct vmm_host *host, struct error *err);

    /* These block. `spawn` gets the descriptors for the VMM's output, and returns a pidfd. */
    int (*spawn)(struct vmm *vmm, int console, int errors, struct error *err);
    int (*seal)(struct vmm *vmm, struct error *err);
    int (*open_network)(struct vmm *vmm, struct error *err);

    /* Their part in vmm_save_*(), which is to leave `memory` in the folder. The last two may be
     * NULL. */
    int (*save_begin)(struct vmm *vmm, const char *folder, struct error *err);
    int (*save_stopped)(struct vmm *vmm, const char *folder, struct error *err);
    int (*save_end)(struct vmm *vmm, const char *folder, struct error *err);

    /* `attach` makes `vmm->driver`. Each command ends in vmm_answer(), or in the VMM's failure. */
    void (*attach)(struct vmm *vmm);
    void (*detach)(struct vmm *vmm);
    void (*command)(struct vmm *vmm, enum vmm_command command);
    int (*dial)(struct vmm *vmm);
};

extern const struct vmm_backend firecracker_backend, qemu_backend;

const struct vmm_backend *vmm_backend_find(const char *name);

void vmm_answer(struct vmm *vmm, const struct error *err);
void vmm_fail(struct vmm *vmm, const struct error *err);

/* Whether the guest starts from a snapshot's memory, and not by booting. */
static inline bool vmm_restores(const struct vmm *vmm)
{
    return vmm->snapshot && !vmm->cold;
}

/* The size of the largest file that the VMM has any reason to write. */
static inline uint64_t vmm_file_size_max(const struct vmm *vmm)
{
    return MAX(vmm->size.memory_mib, vmm->size.disk_mib) * MiB;
}

/* Gives the jail a /dev/kvm. Blocks. */
int vmm_furnish_kvm(struct vmm *vmm, struct error *err);

/* Makes an empty file in the jail that the VMM may write, unless it is there already. Blocks. */
int vmm_furnish_file(struct vmm *vmm, const char *name, struct error *err);
