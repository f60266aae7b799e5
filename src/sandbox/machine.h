/*
 * A virtual machine, its network slot and the link to its agent, with no identity of its own: a
 * template, a pool and a sandbox each drive one.
 *
 * Each long operation ends the step that `op`, its owner's, is in. One runs at a time. If the
 * owner's step is cancelled, it must call machine_forget(), and later machine_destroy().
 */
#pragma once

#include "net/slot.h"
#include "sandbox/heartbeat.h"
#include "vmm/vmm.h"

struct authority;
struct host;
struct image;
struct snapshot;
struct template_use;

struct machine {
    /*
     * The owner's. It runs if the machine dies while no operation does, at most once, and must
     * lead to machine_destroy().
     */
    void (*on_failure)(void *owner, const struct error *err);
    void *owner;
    uint64_t due_us; /* its place among the restores: now, unless the owner changes it */

    struct vmm vmm;
    struct link link;
    /* The owner may watch it once the machine has started, and unwatches before machine_destroy().
     */
    struct slot slot;
    const char *failed_step; /* of the operation that failed */
    bool paused;
    bool frozen; /* the guest has confirmed that its processes are stopped */
    uint64_t paused_at_us;
    /* For one that is to serve a sandbox: what a snapshot of it needs, and whom it trusts. */
    struct stored_snapshot_manifest *manifest;
    char authority[ID_SIZE];

    struct host *host;
    struct op op, *waiter;
    bool greeting, destroying;
    struct error *why; /* what ended it */
    uint32_t request;
    ev_timer patience; /* for a freeze */
    struct agent_guest_setup_params *setup;
    struct agent_guest_trust_params *trust;
    const char *export_to;
    struct list turn;
    bool has_turn;
    struct heartbeat heartbeat;
};

struct machine *machine_new(struct host *host, struct vmm_size size,
                            void (*on_failure)(void *owner, const struct error *err), void *owner);

/*
 * Taking over a machine that an earlier daemon left, in steps that block: first its VMM, which may
 * yield the slots' namespace (or -1), and its slot once the host has that open. When the machine
 * has an owner, machine_watch() and machine_proceed() go on with it, unless `why` says it is lost.
 */
struct machine *machine_adopt(struct host *host, const struct stored_sandbox_row *row);
int machine_open_network(struct machine *machine);
void machine_adopt_slot(struct machine *machine);
void machine_watch(struct machine *machine);

/* Frees one that has been destroyed. One that is idle is left running, and `why` fails its calls.
 */
void machine_free(struct machine *machine, const struct error *why);

/*
 * Each starts it. What they are given must last until the operation has ended. `authority`, which
 * the guest is to trust, may be NULL.
 */
void machine_boot(struct machine *machine, const char *image, const struct authority *authority,
                  struct op *op);
void machine_start_template(struct machine *machine, const struct image *image,
                            const struct template_use *template, struct op *op);
void machine_start_snapshot(struct machine *machine, const struct snapshot *snapshot, bool cold,
                            struct op *op);

/* What a snapshot of it will need, if it is booted now. It points into the host. */
struct stored_snapshot_manifest machine_describe(const struct machine *machine,
                                                 const char *image_digest);

/* Saves one that was booted into a new folder. It is then good for nothing else. */
void machine_save(struct machine *machine, const char *snapshot, struct op *op);

/* Pauses one that has just started. With `warm`, which needs a template's guest, warms it first. */
void machine_park(struct machine *machine, bool warm, struct op *op);

/*
 * Both freeze the guest's processes, or try to for a while, and pause it. The second is for a
 * snapshot: it has the disk written out too, even if the machine was paused, and closes the link.
 */
void machine_pause(struct machine *machine, struct op *op);
void machine_halt(struct machine *machine, struct op *op);

/* After machine_halt(): has the VMM save its state. */
void machine_dump(struct machine *machine, struct op *op);

/*
 * After any of those three, however far it came and even if it failed, unless `why` is set: leaves
 * it paused, or goes on and has the guest set its clock and thaw. Calls may follow at once.
 */
void machine_proceed(struct machine *machine, bool paused, struct op *op);

/* Makes the operation that is running, if one is, fail; and with it the machine. */
void machine_abort(struct machine *machine, const struct error *why);

/* Resumes it if need be, and gives it an identity. The time and the entropy are filled in here. */
void machine_assign(struct machine *machine, const struct agent_guest_setup_params *setup,
                    struct op *op);

/* Cancels whatever it is doing, and removes it from the host. Calls on its link fail with `why`. */
void machine_destroy(struct machine *machine, const struct error *why, struct op *op);

void machine_forget(struct machine *machine);

/* The result points into the machine, and lasts until the loop next runs. */
struct hutch_logs machine_logs(struct machine *machine);
