/*
 * A sandbox's connections to the outside. The gate gets each socket, but the daemon keeps a copy:
 * so it can end a flow, and count its bytes, without the gate's word.
 */
#pragma once

#include "base/bucket.h"
#include "base/list.h"
#include "base/map.h"

struct egress;

struct flows {
    struct list all;
    struct map by_id; /* those that are being dialled or are open */
    uint32_t last_id;
    size_t closing;
    struct bucket dials;
};

/* Resets each that the rules no longer allow, or now want a closer look at. */
void flows_review(struct egress *egress);

/* Resets them all. `how` is for their events. */
void flows_end_all(struct egress *egress, const char *how);
