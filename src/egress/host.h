/* What the egress of all of a daemon's sandboxes shares. */
#pragma once

#include "egress/authority.h"
#include "egress/helper.h"
#include "egress/proxy.h"
#include "policy/policy.h"
#include "store/events.h"

struct network_settings {
    char *resolver;       /* with commas between them; NULL for the host's */
    char *upstream_ca;    /* a file of roots to trust beside the host's, or NULL */
    char *upstream_proxy; /* a URL, or NULL */
    struct ranges opened;
    uint32_t flows, lookups_per_s, mib_per_s, pins; /* for each sandbox */
};

#define DENIAL_LAYERS 8

/* Where a guest can be refused. The last stands for any other that a gate names. */
extern const char *const denial_layers[DENIAL_LAYERS];

struct egress_host {
    const struct network_settings *settings;
    const struct engine *engine;
    struct events *events;

    struct authorities authorities;
    struct proxy proxy;
    struct helper nursery, resolver;
    struct policy *nothing; /* allows that */
    struct mnl_socket *routes;
    ev_timer servers_check; /* only if they are the host's */
    struct timespec servers_changed_at;

    uint32_t gates; /* that are running */
    uint64_t denials[DENIAL_LAYERS];
};

/* Fails if the roots or the proxy could not be used. It looks nothing up. Blocks. */
int egress_check_settings(const struct network_settings *settings, struct error *err);

/* Blocks. The host must start out zeroed, and what it is given must outlive it. */
int egress_host_init(struct egress_host *host, const struct network_settings *settings,
                     const struct engine *engine, struct events *events, const char *state_dir,
                     uid_t resolver_uid, struct error *err);

/* Runs the loop until gates can be started without delay, or never will be. */
int egress_host_await(struct egress_host *host, struct error *err);

/* After the workers have gone. */
void egress_host_fini(struct egress_host *host);

/* As address_refusal(), but it knows the host's own addresses, as they are now. */
const char *egress_host_refusal(struct egress_host *host, const struct address *address);
