/*
 * E2B's rules as hutch's. There, everything is open unless it is denied, and an allow beats a deny.
 * Here, both are the other way round. Two of its forms have the same meaning in ours: a list of
 * what is allowed with all else denied, and a list of what is denied.
 */
#pragma once

#include "gateway/fields.h"

struct network {
    bool has_internet; /* set this before reading */
    struct hutch_strings allow, deny;
    route_fn *then;
};

/* For the members that a create's `network` and an update have in common. */
/* clang-format off */
#define NETWORK_FIELDS(network) \
    {"allowOut", FIELD_STRINGS, &(network)->allow}, \
    {"denyOut", FIELD_STRINGS, &(network)->deny}, \
    {"rules", FIELD_ONLY_EMPTY}, \
    {"egressProxy", FIELD_ONLY_EMPTY}, \
    {"dnsServers", FIELD_ONLY_EMPTY}
/* clang-format on */

/* Makes hutch's rules of it, and goes on. The errand's state must begin with the network. */
void network_translate(struct errand *errand, route_fn *then);

json_t *network_describe(const struct hutch_policy *policy);
