/*
 * Calls that need the guest. They wake a sandbox that is asleep, wait for whatever task it is busy
 * with, and keep it from being idle.
 */
#pragma once

#include "sandbox/task.h"

/* The owner zeroes it, and sets the first two. */
struct use {
    /* Runs once, if use_begin() returned 1. Without an error, the link takes calls right now. */
    void (*ready)(struct use *use, const struct error *err);
    bool service; /* it wakes the sandbox, but does not keep it awake */

    struct sandbox *sandbox;
    struct list node;
};

struct uses {
    struct list open;
    unsigned keeping_awake;
    struct task stir;

    bool changed;    /* something has run since the last checkpoint */
    uint64_t cpu_us; /* of the guest's processes, as it last said; 0 if it has not */
};

/* Returns 0 if the sandbox's link takes calls right now, 1 if `ready` will say, or -1. */
int use_begin(struct use *use, struct sandbox *sandbox, struct error *err);

/* Ends it, or stops it waiting. Harmless at any time, even when the sandbox has gone. */
void use_end(struct use *use);

/* Counts this moment as a use. */
void use_touch(struct sandbox *sandbox);

/*
 * Counts traffic on a use that is open. If the guest is `awaited` to act on it, that ends a pause,
 * even one that is only beginning, unless it is held.
 */
void use_note_traffic(struct use *use, bool awaited);

/* Wakes it, or recovers it, with nobody waiting. */
void use_wake(struct sandbox *sandbox, const char *reason);

/* Asks a running guest what its processes have been doing, which counts as a use if any have run.
 */
extern const struct task_kind task_survey;

void uses_init(struct uses *uses);
void uses_fini(struct uses *uses);
