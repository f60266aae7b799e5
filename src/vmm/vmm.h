/*
 * One interface to every virtual machine monitor. Nothing above this folder knows which it has.
 *
 * Each VMM has a folder, named by its id, which is made first and removed last:
 *
 *     root/      its whole world: files with the same names in every machine, and nothing else
 *     image      hard links, out of its reach, to the root image and to the memory that it began
 *     base       with: the snapshot that it came from may be deleted
 *     cgroups/   links to its control groups
 *     console    pipes for the guest's console and the VMM's own errors
 *     errors
 *     *.sock     where it takes commands, and where the agent's link comes out; in root/ if the
 *                VMM binds them itself
 *
 * A VMM holds nothing of the daemon's, so it runs on when the daemon ends, and the next one can
 * adopt it from that folder.
 *
 * The functions are the pieces of a step table. Those that return a status block, and are for
 * workers; the rest are for the loop. Each undo is safe at any time, and more than once.
 */
#pragma once

#include "base/op.h"
#include "base/random.h"
#include "vmm/host.h"
#include "vmm/tail.h"

#define VMM_SAVED_DISK "disk" /* in the folder that a machine is saved to */

#define VMM_CONSOLE_MAX (64 * KiB)
#define VMM_ERRORS_MAX (8 * KiB)

struct vmm_size {
    uint32_t cpus, memory_mib, disk_mib;
};

enum vmm_command {
    VMM_LOAD,   /* waits until a spawned VMM has its guest ready to run */
    VMM_RESUME, /* also starts it for the first time */
    VMM_PAUSE,  /* like VMM_RESUME, harmless if the guest is in that state already */
    VMM_SAVE,   /* see vmm_save_begin(); a refusal leaves the VMM as it was */
};

struct vmm;

/* The guest's TAP. Each back end takes it in the way that suits it. */
struct vmm_wire {
    int network; /* the namespace that it is in */
    const char *tap;
    int (*open_tap)(struct vmm *vmm, struct error *err); /* with virtio headers; blocks */
};

struct vmm {
    /* The owner sets these after vmm_init(). */
    struct vmm_size size;
    const char *image;    /* read up to vmm_make_jail() */
    const char *snapshot; /* a folder, read up to vmm_spawn(); NULL to boot */
    bool cold;            /* boot, but with a clone of the disk of `snapshot` */
    struct vmm_wire wire; /* its TAP must exist by vmm_spawn() */
    /* The VMM has died or is of no more use. Runs at most once, between watch and unwatch. */
    void (*on_failure)(struct vmm *vmm, const struct error *err);

    char id[ID_SIZE];
    struct tail console, errors;
    bool panicked; /* the guest's kernel did, and that is what ended it */

    struct vmm_host *host;
    const struct vmm_backend *backend;
    char *folder;
    uid_t uid;
    int pidfd;
    pid_t pid; /* once it has been adopted or saved */
    uint64_t gate_oom_kills;
    ev_io exited;
    bool failed;
    bool lost_track; /* it may no longer know which pages have changed */
    struct op *waiter;
    enum vmm_command command;  /* the waiter's */
    bool commanded, held_back; /* an answer is due; it is to a command that was forgotten */
    void *driver;              /* the back end's own, between watch and unwatch */
};

void vmm_init(struct vmm *vmm, struct vmm_host *host);

/* Takes over a VMM that an earlier daemon started, in place of vmm_init(); ends its gate. Blocks.
 */
int vmm_adopt(struct vmm *vmm, struct vmm_host *host, const char *id, const char *backend,
              struct error *err);

/* After vmm_adopt(): a descriptor of the network namespace that its TAP is in, or -1. Blocks. */
int vmm_open_network(struct vmm *vmm, struct error *err);

/* A VMM that is still there is left running. */
void vmm_fini(struct vmm *vmm);

/* Ends and removes whatever an earlier daemon left under this id. Blocks. */
int vmm_sweep(struct vmm_host *host, const char *id, struct error *err);

/* The most memory that a VMM of this size may use, its guest's included. */
uint64_t vmm_footprint_mib(const struct vmm_host *host, struct vmm_size size);

/* The user that the guest's gate runs as. It joins the VMM's cgroups, by `folder`. */
static inline uid_t vmm_gate_uid(const struct vmm *vmm)
{
    return vmm->uid + UIDS_PLACES;
}

/*
 * For when the gate has ended, and not at the daemon's hand. Returns whether that was for want of
 * memory, and keeps it from being taken for the cause of the VMM's own end later on.
 */
bool vmm_gate_ran_out_of_memory(struct vmm *vmm);

/* Where the caller puts the disk of a guest that has no `snapshot`, after vmm_make_jail(). */
#define vmm_disk_path(vmm) fs_path("%s/root/disk", (vmm)->folder)

int vmm_make_jail(struct vmm *vmm, struct error *err);
int vmm_remove_jail(struct vmm *vmm, struct error *err);

int vmm_limit(struct vmm *vmm, struct error *err);
int vmm_unlimit(struct vmm *vmm, struct error *err);

int vmm_spawn(struct vmm *vmm, struct error *err);
int vmm_kill(struct vmm *vmm, struct error *err);

void vmm_watch(struct vmm *vmm);
void vmm_unwatch(struct vmm *vmm);

/* After VMM_LOAD: takes away what the VMM needed only to start. */
int vmm_seal(struct vmm *vmm, struct error *err);

/*
 * Ends the op's step when the command has been carried out. One at a time. One that is forgotten
 * may still be carried out, and then before the next.
 */
void vmm_command(struct vmm *vmm, enum vmm_command command, struct op *op);
void vmm_forget_command(struct vmm *vmm);

/*
 * Saving a guest into a new folder, as `disk`, `image` and, with `memory`, `memory` and `state`. No
 * VMM can write those files. The owner of an adopted VMM sets `size` first. The order is:
 *
 *     vmm_save_begin()      while the guest runs
 *     VMM_PAUSE
 *     VMM_SAVE              only with `memory`, and with the link closed
 *     vmm_save_stopped()
 *     VMM_RESUME            if the guest is to go on
 *     vmm_save_end()        before the next save begins, and before vmm_remove_jail()
 *
 * It may fail or be given up at any point. The owner then removes the folder, and the guest can be
 * resumed and saved again.
 */
int vmm_save_begin(struct vmm *vmm, const char *folder, bool memory, struct error *err);
int vmm_save_stopped(struct vmm *vmm, const char *folder, bool memory, struct error *err);
int vmm_save_end(struct vmm *vmm, const char *folder, bool memory, struct error *err);

/* After VMM_SAVE of a guest that was booted: the three in a row. */
int vmm_export(struct vmm *vmm, const char *folder, struct error *err);

/*
 * For a VMM that is dead or could not be adopted: ends what is left of it, and makes a folder of
 * hard links to its `disk` and `image`. It can be done again until vmm_remove_jail().
 */
int vmm_salvage(struct vmm *vmm, const char *folder, struct error *err);

/* A new non-blocking connection to the agent, or -1. */
int vmm_dial(struct vmm *vmm);
