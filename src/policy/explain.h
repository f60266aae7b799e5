/* Verdicts for people. */
#pragma once

#include "base/buf.h"
#include "policy/policy.h"

/*
 * Judges `target`, as `policy.check` takes it, and appends a sentence to `reason`. `method` may be
 * NULL. It fails if the target cannot be understood.
 */
int policy_explain(const struct policy *policy, struct ranges opened, const char *target,
                   const char *method, struct verdict *verdict, struct buf *reason,
                   struct error *err);

/*
 * Adds to the policy's warnings: an allowed range that lies inside what is always refused, given
 * what the operator has opened. Call it once, straight after policy_parse().
 */
void policy_warn_of_refused(struct policy *policy, struct ranges opened);
