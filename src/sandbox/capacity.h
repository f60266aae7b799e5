/*
 * Admission control. Two things must hold for a new machine: what has been promised stays within
 * the host's resources times their overcommit ratios, and the memory and disk that are really free
 * stay above a reserve.
 *
 * Pools draw on the same budget, but a sandbox is admitted as if they held nothing. They then give
 * back the excess.
 */
#pragma once

#include "vmm/vmm.h"

enum resource { RESOURCE_MACHINES, RESOURCE_CPUS, RESOURCE_MEMORY, RESOURCE_DISK, RESOURCES };

/* A zeroed one holds nothing. */
struct claim {
    uint64_t amounts[RESOURCES];
    bool held, pooled;

    struct capacity *capacity;
    struct op *waiter;
    struct list node;
    ev_timer patience;
};

struct capacity {
    struct host *host;
    struct hutch_budget budgets[RESOURCES];
    int64_t memory_free_mib, disk_free_mib; /* less the reserve, and what was admitted since */
    struct list waiting;

    ev_timer tick;
    struct job job;
    bool sampling;
    struct sample {
        uint64_t memory_mib, memory_free_mib, disk_mib, disk_free_mib;
    } sample, fresh; /* the second is the worker's */
};

void capacity_init(struct capacity *capacity, struct host *host);
int capacity_start(struct capacity *capacity, struct error *err);
void capacity_fini(struct capacity *capacity);

/* Ends the op's step when the claim is held, or when it has not fitted for `wait_ms`. */
void capacity_request(struct capacity *capacity, struct claim *claim, struct vmm_size size,
                      uint32_t wait_ms, struct op *op);

/* For a pool: only from what nobody else holds or is waiting for. */
int capacity_borrow(struct capacity *capacity, struct claim *claim, struct vmm_size size,
                    struct error *err);

/* For a sandbox that is already running, whether it fits or not. */
void capacity_impose(struct capacity *capacity, struct claim *claim, struct vmm_size size);

/* Gives a claim up, or stops waiting for it. Harmless at any time. */
void capacity_release(struct claim *claim);

/* Whether pools hold something that sandboxes need. */
bool capacity_is_tight(const struct capacity *capacity);

struct hutch_capacity_result capacity_report(const struct capacity *capacity);
