/*
 * The slots' network namespace: it has every guest's TAP, no uplink and no forwarding, so the only
 * way out of it is a gate. The host's own firewall, routes and sysctls are never touched.
 *
 * The namespace has no name. It lives for as long as the daemon or a VMM holds it, and the next
 * daemon gets it back from a VMM.
 */
#pragma once

#include "policy/address.h"

#include <ev.h>

struct slot;

/* A packet that the eBPF program has refused. */
struct slot_denial {
    const char *reason; /* a literal, such as "forged source address"; NULL if it is the rules' */
    uint8_t protocol;   /* 0 if it is not IPv4, and then so are the next two */
    uint32_t address;   /* where it was going, in the host's order */
    uint16_t port;
    uint32_t skipped; /* how many before it went unreported */
};

struct net_settings {
    struct ranges opened; /* by the operator; must outlive the namespace */
    uint32_t slots;       /* the most that there can be at once; each takes 8 KiB of the kernel's */
};

/*
 * Makes a namespace, or takes over the one of `inherited` unless that is -1. That descriptor stays
 * the caller's. Blocks.
 */
struct net *net_open(struct ev_loop *loop, const struct net_settings *settings, int inherited,
                     struct error *err);

/* Every slot must have been through slot_fini(). TAPs that VMMs hold stay, and pass nothing on. */
void net_close(struct net *net);

/* The namespace, to join. It stays ours. */
int net_fd(const struct net *net);

/* Removes each TAP that no slot has adopted. Blocks. */
int net_sweep(struct net *net, struct error *err);

/* How many TAPs the kernel has there, or -1. Blocks. */
int net_count_taps(const struct net *net, struct error *err);
