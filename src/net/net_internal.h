/* What the namespace and its slots share. */
#pragma once

#include "base/map.h"
#include "net/filter.h"

#include <stdatomic.h>

#define TAP_PREFIX "slot" /* and then the number */

struct net {
    struct ev_loop *loop;
    struct ranges opened;
    int namespace;
    struct filter filter;
    atomic_bool claimed[SLOTS_MAX]; /* by number: whose TAPs a sweep must leave */

    /* The loop's. */
    struct ring_buffer *reports;
    ev_io reports_ready; /* active while any slot is watched */
    struct map watched;  /* slots, by interface index */
};
