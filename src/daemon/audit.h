/* The events that a call for a guest leaves: commands and file transfers, with their caller. */
#pragma once

#include "store/events.h"

struct audit;

/*
 * Notes that the call has gone to the guest. Returns NULL if its method leaves no events. Of
 * `params`, the environment and the data are never recorded.
 */
struct audit *audit_begin(struct events *events, struct actor actor, const char *sandbox,
                          const struct rpc_method *method, const void *params);

struct audit_end {
    const void *result; /* one of these two */
    const struct error *err;
    bool abandoned;    /* the caller went away first */
    uint64_t streamed; /* bytes */
    uint64_t uploaded; /* those of them that were for the guest */
};

/* Frees `audit`, which may be NULL. */
void audit_end(struct audit *audit, struct audit_end end);
