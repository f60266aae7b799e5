/*
 * Times each turn of the loop, from the end of one wait to the start of the next.
 *
 * The steady clock is cheap, but the thread's CPU clock is a system call. So that one is read only
 * at the end of a turn, once its replies have gone out, and only if the last reading is over 100 µs
 * old. A turn is charged the CPU time since that reading, or its wall time if that is less. This is
 * never too little, and too much by at most those 100 µs and the cost of one wait.
 */
#pragma once

#include "base/histogram.h"

#include <ev.h>

struct turns {
    uint64_t began_ns; /* of this turn */
    struct histogram wall, cpu;
    uint64_t longest_wall_ns, longest_cpu_ns;

    uint64_t read_at_ns, cpu_ns;
};

/* Takes the loop's user data. From the loop's thread. */
void turns_start(struct turns *turns, struct ev_loop *loop);
void turns_stop(struct ev_loop *loop);
