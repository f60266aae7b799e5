/*
 * Admission control. Two things must hold for a new machine: what has been promised stays within
 * the host's resources times their overcommit ratios, and the memory and disk that are really free
 * stay above a reserve.
 *
 * Pools draw on the same budget, but a sandbox is admitted as if they held nothing. They then give
 * back the excess.
 *
 * Nothing is refused for want of disk on the strength of an old sample. It waits for a fresh one,
 * and if that falls short, templates are removed first.
 */
#pragma once

#include "sandbox/template.h"
#include "tenant/tenant.h"

enum resource { RESOURCE_MACHINES, RESOURCE_CPUS, RESOURCE_MEMORY, RESOURCE_DISK, RESOURCES };

/* A machine's need of disk for a snapshot. */
struct room {
    const struct vmm *vmm;
    bool memory;   /* its memory is to be saved too */
    bool optional; /* it may not dip into the reserve */

    uint64_t need_mib, held_mib; /* the first is the worker's */
    struct op *waiter;
    struct list node;
};

/* A zeroed one holds nothing. */
struct claim {
    /* The owner's. A pool's has no tenant. Those that wait are served in order of the second. */
    const char *tenant;
    uint64_t due_us;

    struct holding holding; /* from when it is requested */
    uint64_t amounts[RESOURCES];
    bool held, pooled;

    struct capacity *capacity;
    struct op *waiter;
    struct list node;
    ev_timer patience;
    uint64_t due_round; /* its patience starts after that round of sampling */
    struct room room;
};

struct capacity {
    struct host *host;
    struct hutch_budget budgets[RESOURCES];
    int64_t memory_free_mib, disk_free_mib; /* less the reserve, and what was admitted since */
    struct list waiting;

    ev_timer tick;
    struct job job;
    bool sampling;
    uint64_t round;
    ev_tstamp round_began;
    struct list rooms, weighing; /* those for the next round, and the worker's */
    uint64_t rooms_mib;          /* what the snapshots under way may yet write */
    uint64_t wanted_mib;         /* beyond the reserve, in this round */
    struct template_offer offer;
    struct sample {
        uint64_t memory_mib, memory_free_mib, disk_mib, disk_free_mib;
        bool disk_full; /* even the reserve is gone */
    } sample, fresh;    /* the second is the worker's */
};

void capacity_init(struct capacity *capacity, struct host *host);
int capacity_start(struct capacity *capacity, struct error *err);
void capacity_fini(struct capacity *capacity);

/* Follows a change of the settings. New reserves count from the next sample, which it starts. */
void capacity_reconfigure(struct capacity *capacity);

/* Whether the last sample found too little memory, or disk, for even one more machine. */
bool capacity_lacks(const struct capacity *capacity, enum resource resource);

/* Gives each claim that is waiting its answer now. */
void capacity_end_waits(struct capacity *capacity);

/* Fails with `too_large` if such a machine would not fit even if it were the only one. */
int capacity_check_size(struct capacity *capacity, struct vmm_size size, struct error *err);

/*
 * Ends the op's step when the claim is held, or when it has not fitted for `wait_ms`; but at once
 * if it is over the tenant's quota.
 */
void capacity_request(struct capacity *capacity, struct claim *claim, struct vmm_size size,
                      uint32_t wait_ms, struct op *op);

/* For a pool: only from what nobody else holds or is waiting for. */
int capacity_borrow(struct capacity *capacity, struct claim *claim, struct vmm_size size,
                    struct error *err);

/* For a sandbox that is already running, whether it fits or not. */
void capacity_impose(struct capacity *capacity, struct claim *claim, struct vmm_size size);

/* Gives a claim up, or stops waiting for it. Harmless at any time. */
void capacity_release(struct claim *claim);

/*
 * Ends the op's step when room has been set aside for a snapshot of the claim's machine, or with
 * `no_space`. The caller sets the first three members of `room`. The step cannot be cancelled.
 */
void capacity_take_room(struct claim *claim, struct room room, struct op *op);

/* Once the snapshot has been written, or given up. Harmless at any other time. */
void capacity_return_room(struct claim *claim);

/* Whether pools hold something that sandboxes need. */
bool capacity_is_tight(const struct capacity *capacity);

struct hutch_capacity_result capacity_report(const struct capacity *capacity);
