/*
 * The sandbox's bandwidth: a token bucket for each direction. A reader that finds it empty books
 * the next free share and sleeps until that is due, so readers take turns and none can starve.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum direction { FROM_GUEST, TO_GUEST };

/* One reader's place in the queue. */
struct meter {
    enum direction direction;
    bool booked;
};

/* How much of `size` may be read now. If that is nothing, ask again after `*wait_s`. */
size_t meter_allow(struct meter *meter, size_t size, double *wait_s);
void meter_charge(enum direction direction, size_t size);

/* Gives back what is booked. */
void meter_fini(struct meter *meter);

/* Charges for a datagram, unless there is no room for it. */
bool meter_pass(enum direction direction, size_t size);
