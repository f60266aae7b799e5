/*
 * A sandbox's network events. The guest decides how many there are, so only so many a second are
 * stored, and the rest are counted. Denials have an allowance of their own: a flood of them hides
 * nothing that was let through. So have uses of secrets, and theirs is more than a sound gate
 * needs.
 */
#pragma once

#include "base/bucket.h"
#include "rpc/schema.h"

#include <ev.h>

#define SECRET_USED "secret.used"

struct egress;
struct rpc_call;

struct reporter {
    struct bucket allowed, denied, used;
    uint64_t suppressed;
    ev_timer summary;
};

void reporter_init(struct reporter *reporter);
void reporter_fini(struct reporter *reporter);

/* After `kind` come pairs of strings, as for the log. Values may be anyone's bytes. */
#define report(egress, kind, ...) report_event(egress, kind, (const char *[]){__VA_ARGS__, NULL})
void report_event(struct egress *egress, const char *kind, const char *const *details);

void report_denial(struct egress *egress, struct inner_egress_denied_params denial);

/* Reports a denial and fails the gate's call with it. */
void report_refusal(struct egress *egress, struct rpc_call *call,
                    struct inner_egress_denied_params denial);
