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
