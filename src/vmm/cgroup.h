/*
 * Each VMM's control group, under cgroup v1 or v2. Every call blocks.
 *
 * A machine's folder holds a link to its group in each hierarchy, `cgroups/N`. The link is made
 * before the group, so whoever finds the folder can find, and end, all that belongs to it.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum cgroup_controller {
    CGROUP_MEMORY,
    CGROUP_CPU,
    CGROUP_PIDS,
    CGROUP_CPUACCT,
    CGROUP_CONTROLLERS
};

/* Where the groups go. Under v2 the paths are the same. */
struct cgroup_parent {
    bool unified;
    char *paths[CGROUP_CONTROLLERS];
};

struct cgroup_limits {
    uint64_t memory_mib;
    unsigned cpu_percent;
    unsigned pids;
};

/*
 * `wanted` is a path from the root of the hierarchy, or NULL for our own group. Under v2 a group
 * cannot both hold processes and limit its children, so the daemon then moves into a leaf.
 */
int cgroup_parent_init(struct cgroup_parent *parent, const char *wanted, struct error *err);
void cgroup_parent_fini(struct cgroup_parent *parent);

/* Lowers the two figures to what the limits of the parent, and of the groups above it, allow. */
void cgroup_parent_bound_memory(const struct cgroup_parent *parent, uint64_t *total_mib,
                                uint64_t *free_mib);

int cgroup_create(const struct cgroup_parent *parent, const char *folder, const char *id,
                  const struct cgroup_limits *limits, struct error *err);

/* Whether the machine has a group now. */
bool cgroup_exists(const char *folder);

/* Moves the caller, which must have one thread, into the groups. */
int cgroup_join(const char *folder, struct error *err);

/*
 * As fork(), for a caller that has one thread. Under v2 the child is born in the group, which
 * spares the wait for an RCU grace period that a move has there. Otherwise it has yet to join.
 */
pid_t cgroup_fork(const char *folder, bool *joined);

/* Returns a pidfd for the member that runs as `uid`, or -1. */
int cgroup_open_member(const char *folder, uid_t uid, pid_t *pid, struct error *err);

/* Kills the members that run as anyone else, and waits for them to go. */
int cgroup_kill_others(const char *folder, uid_t uid, struct error *err);

/* How many members the kernel has killed for want of memory. It only reads counters in memory. */
uint64_t cgroup_count_oom_kills(const char *folder);

/* The CPU time that members have used, whether or not they live; 0 if it is not counted. */
uint64_t cgroup_cpu_us(const char *folder);

struct cgroup_memory {
    uint64_t held_bytes, cache_bytes;
};

/* What is charged to the group now: the file cache, and all the rest. */
struct cgroup_memory cgroup_memory(const char *folder);

/* Kills what is in the groups, and removes them. */
int cgroup_remove(const char *folder, struct error *err);
