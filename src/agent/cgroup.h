/*
 * Each command has a cgroup, which no descendant leaves by accident. They all lie in one whose
 * limits leave the agent memory, process numbers and CPU time.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

struct cgroup;

int cgroups_init(struct error *err);

/* Freezing takes a while: each process must first come out of the kernel. */
void cgroups_freeze(bool frozen);
bool cgroups_are_frozen(void);

/* Of all commands, past and present. */
uint64_t cgroups_cpu_us(void);

/* Removes the released cgroups that have become empty. */
void cgroups_sweep(void);

/* Returns an empty cgroup, or NULL. */
struct cgroup *cgroup_new(struct error *err);

/* Gives it up. It is removed now or, if processes are left in it, by a later sweep. */
void cgroup_release(struct cgroup *cgroup);

/* The same, unless it is as good as new: then the next cgroup_new() returns it. */
void cgroup_recycle(struct cgroup *cgroup);

/* Moves the calling process in, with one system call. Returns -1 and sets errno on failure. */
int cgroup_join(const struct cgroup *cgroup);

void cgroup_kill(const struct cgroup *cgroup);
bool cgroup_is_populated(const struct cgroup *cgroup);
bool cgroup_saw_oom_kill(const struct cgroup *cgroup);
uint64_t cgroup_cpu_us(const struct cgroup *cgroup);
uint64_t cgroup_peak_memory(const struct cgroup *cgroup);
