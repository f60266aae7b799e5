/*
 * Running an image's start command in the guest that is to become its template. The guest is left
 * frozen, so that no clone runs before `guest.setup` has given it a clock, a name and entropy.
 */
#pragma once

#include "sandbox/machine.h"

/* A zeroed one is ready for use. */
struct startup {
    /* After a failure, the last of what the commands wrote, for the logs. The owner releases it. */
    struct buf output;

    struct machine *machine;
    const struct hutch_image_start *start;
    struct op *waiter;
    uint64_t deadline_us;
    ev_timer timer; /* for the answer to `request`, or else until the next look */
    uint32_t request;
    bool asking;
    void (*on_answer)(struct startup *startup, const void *result);
    struct error verdict; /* why it has failed, while the output is fetched */
};

/* Gives a guest that has just booted the image's defaults. Cancel it with machine_forget(). */
void startup_set_up(struct machine *machine, const struct hutch_image_config *config,
                    struct op *op);

/* Ends the op's step, always within a deadline. `start` must last until then. */
void startup_run(struct startup *startup, struct machine *machine,
                 const struct hutch_image_start *start, struct op *op);
void startup_cancel(struct startup *startup);
