/*
 * Whatever changes a sandbox between its create and its destroy is a task. A sandbox does one at a
 * time, in the order of asking; and since it may be in any state by the time that a task's turn
 * comes, only then does the task choose its steps.
 *
 * A task that fails or is cancelled leaves the sandbox as it was, unless the machine has died.
 */
#pragma once

#include "base/op.h"
#include "sandbox/snapshots.h"

struct sandbox;
struct task;

struct task_kind {
    const char *name; /* for callers to see; NULL if it is none of their business */
    /* Refuses the task, or sets its plan. With no plan, there is nothing to do. */
    int (*begin)(struct task *task, struct plan *plan, struct error *err);
    /* After the plan, if there was one. May be NULL. */
    void (*end)(struct task *task, const struct error *err);
};

/* The owner zeroes it, and sets the first two groups. What they point to must last as long. */
struct task {
    const struct task_kind *kind;
    /*
     * Runs once, from the loop, and may free or submit the task again. After a failure, the sandbox
     * may be about to be freed.
     */
    void (*done)(struct task *task, const struct error *err);
    const char *caller, *reason;
    /* If set, it is asked when the turn comes. A task that is no longer wanted succeeds. */
    bool (*wanted)(const struct task *task);

    /* Each kind's header says which of these it reads. */
    bool hold, cold, disk_only, ephemeral, unasked;
    uint32_t wait_ms;
    enum hutch_snapshot_kind purpose;
    const char *name;
    struct hutch_pairs labels;
    struct snapshot *snapshot; /* a hold, which is released after `done` */

    struct sandbox *sandbox;
    struct list node;
    struct error *cancelled; /* while it waited for its turn */
    struct task_scratch {
        uint64_t frozen_at_us, asked_ms;
        uint32_t request;
        bool stopped, admitted;
        enum hutch_state state; /* when it began */
        struct snapshot *salvage;
        struct machine *other; /* the one that is coming, or going */
        struct stored_heritage *heritage;
    } scratch;
};

/* For a caller's task, which may outlive its connection and so escapes that one's limits. */
int tasks_check_room(struct sandbox *sandbox, struct error *err);

void task_submit(struct task *task, struct sandbox *sandbox);

/* The one that was submitted last, or NULL if all are done. */
struct task *task_last(struct sandbox *sandbox);

/* Whether it has been submitted, and is not yet done. */
static inline bool task_is_pending(const struct task *task)
{
    return list_linked(&task->node);
}

/* Makes it fail with `why`, unless it is too late for that. `done` still runs, and not in here. */
void task_cancel(struct task *task, const struct error *why);

/* For the steps. */
struct task *task_of(struct op *op);

/* For sandbox.c. */
void tasks_init(struct sandbox *sandbox);
void tasks_proceed(struct sandbox *sandbox);
void tasks_fini(struct sandbox *sandbox, const struct error *why);
