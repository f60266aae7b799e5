/*
 * Which requests may carry a secret. A binding's rules are a policy's, and are matched by the same
 * code, so a path has one meaning for both.
 */
#pragma once

#include "policy/policy.h"

#define BINDING_SLOT "{}"

/* Checks a binding that a caller wrote. Returns its canonical form, for rpc_value_free(). */
struct hutch_binding *binding_canonical(const struct hutch_binding *given, struct error *err);

/* The rules of a canonical binding, for the next two and then for policy_free(). */
struct policy *binding_rules(const struct hutch_binding *binding, struct error *err);

/* May this request carry the secret? */
bool binding_covers(const struct policy *rules, const struct policy_request *request);

/* Is this a bound host, whatever the port and the path? */
bool binding_has_host(const struct policy *rules, const char *name);
