/* What a gate is told of its sandbox's secrets, and what it may say about them. */
#pragma once

#include "secret/grant.h"

struct egress;

/* The secrets for one `gate.configure`, with their values in the clear. A zeroed one is empty. */
struct parcel {
    const struct inner_gate_secret *items[GRANTS_MAX];
    size_t count;

    struct inner_gate_secret secrets[GRANTS_MAX];
    struct buf values[GRANTS_MAX];
};

/* Fills it with those that the rules let the gate use, and remembers which the gate then has. */
void parcel_pack(struct parcel *parcel, struct egress *egress);
void parcel_fini(struct parcel *parcel);

/* Forgets them, since the gate has gone. */
void parcels_forget(struct egress *egress);
