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

struct host;

struct machine {
    /*
     * The owner's. It runs if the machine dies while no operation does, at most once, and must
     * lead to machine_destroy().
     */
    void (*on_failure)(void *owner, const struct error *err);
    void *owner;

    struct vmm vmm;
    struct link link;
    /* The owner may watch it once the machine has started, and unwatches before machine_destroy().
     */
    struct slot slot;
    const char *failed_step; /* of the operation that failed */
    bool paused;

    struct host *host;
    struct op op, *waiter;
    bool greeting, destroying;
    struct error *why; /* what ended it */
    uint32_t request;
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
 * has an owner, machine_resume() reconnects to it, or reports there and then that it is lost.
 */
struct machine *machine_adopt(struct host *host, const char *id, const char *backend);
int machine_open_network(struct machine *machine);
void machine_adopt_slot(struct machine *machine);
void machine_resume(struct machine *machine);

/* Frees one that has been destroyed. One that is idle is left running, and `why` fails its calls.
 */
void machine_free(struct machine *machine, const struct error *why);

/* Boots it, or restores it if `snapshot` is set. The paths must last until it has ended. */
void machine_start(struct machine *machine, const char *image, const char *snapshot, struct op *op);

/*
 * Saves one that was booted into a new folder. It is then good for nothing else. First the guest is
 * made to trust an authority, unless `trust` is NULL; that is copied.
 */
void machine_save(struct machine *machine, const char *snapshot,
                  const struct agent_guest_trust_params *trust, struct op *op);

/* Warms it up and pauses it. */
void machine_park(struct machine *machine, struct op *op);

/* Resumes it if need be, and gives it an identity. The time and the entropy are filled in here. */
void machine_assign(struct machine *machine, const struct agent_guest_setup_params *setup,
                    struct op *op);

/* Cancels whatever it is doing, and removes it from the host. Calls on its link fail with `why`. */
void machine_destroy(struct machine *machine, const struct error *why, struct op *op);

void machine_forget(struct machine *machine);

/* The result points into the machine, and lasts until the loop next runs. */
struct hutch_logs machine_logs(struct machine *machine);
