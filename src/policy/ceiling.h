/* Whether a rule grants anything that a set of others does not. */
#pragma once

#include "policy/policy.h"

/*
 * Whether all that an allow rule lets through, the ceiling's allow rules would too. One that checks
 * less, as `tls://` does beside a plain name, lets more through. A NULL ceiling holds every rule.
 */
bool ceiling_holds(const struct policy *ceiling, const struct rule *rule);
