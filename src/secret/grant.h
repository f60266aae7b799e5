/* A sandbox's leave to use secrets, and how that meets its rules. */
#pragma once

#include "policy/policy.h"
#include "rpc/schema.h"
#include "secret/vault.h"

#define GRANTS_MAX 32 /* as in the schema */

#define each_grant(grant, grants)                                                                  \
    for (const struct stored_grant_row *const *grant##_at = (grants)->all.items, *grant;           \
         grant##_at && (grant = *grant##_at); grant##_at++)

/* Each of these returns grants for rpc_value_free(). */

/* From "NAME[:ENV]". A secret that is among the `old` ones keeps its placeholder. */
struct stored_grant_list *grants_parse(struct hutch_strings wanted,
                                       const struct stored_grant_list *old, struct error *err);

/*
 * With the bindings that the secrets have now. The grant of one that has gone keeps its last, so
 * that the gate knows which requests to refuse.
 */
struct stored_grant_list *grants_rebind(const struct stored_grant_list *grants,
                                        const struct vault *vault, const char *tenant);

const struct stored_grant_row *grants_find(const struct stored_grant_list *grants,
                                           const char *secret);

/* Has the policy inspect the bound hosts that it opens by `public`. */
void grants_mark(const struct stored_grant_list *grants, struct policy *policy);

/* Whether the policy, once marked, has the gate inspect any host that the grant is bound to. */
bool grant_is_usable(const struct stored_grant_row *grant, const struct policy *policy);

/* Appends a line for each way in which the grants may not do what was meant. */
void grants_warn(const struct stored_grant_list *grants, const struct policy *policy,
                 const struct vault *vault, const char *tenant, struct buf *lines);

/* Whether it has the form of those that grants_parse() makes. */
bool grant_is_placeholder(const char *text);
