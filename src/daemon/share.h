/*
 * Sharing out what the daemon has only so much of, so that nobody who is greedy or stuck leaves the
 * rest with none. Each thing has one limit, which is a tenant's. A connection may have half of
 * that, and all tenants together twice as much. Operators are counted apart, so they can always get
 * in.
 *
 *     all tenants <-- a tenant <-- a connection <-- leases
 *
 * Work can outlast the connection that asked for it, so an account lasts as long as its leases.
 */
#pragma once

#include "daemon/config.h"
#include "rpc/peer.h"

enum share {
    SHARE_CONNECTIONS,
    SHARE_BUFFERS, /* bytes that are half received, or not yet sent */
    SHARE_WAITING, /* bytes of calls that wait for their sandboxes */
    SHARE_PORTS,
    SHARE_IMPORTS,
    SHARE_TRANSFERS,
    SHARE_SURVEYS,
    SHARE_QUERIES,
    SHARES
};

struct account {
    struct shares *shares;
    struct account *above;
    char *tenant; /* in a tenant's own account alone */
    unsigned holds;
    size_t used[SHARES];
};

struct shares {
    const struct config *config;
    struct account all, operators;
    struct map by_tenant;
};

/* A zeroed one holds nothing. */
struct lease {
    struct account *account;
    enum share share;
    size_t amount;
};

/* It holds no memory once the last account has gone. */
void shares_init(struct shares *shares, const struct config *config);

/* A connection's, with one hold. An operator has no tenant here. */
struct account *account_open(struct shares *shares, const char *tenant);
void account_release(struct account *account);

/* Or is the same. */
bool account_is_under(const struct account *account, const struct account *above);

/* The nearest account, from this one up, that would be over its limit with so much more; or NULL.
 */
const struct account *account_short(const struct account *account, enum share share, size_t more);

/* Fails with `busy` if any account would be short. */
int lease_take(struct lease *lease, struct account *account, enum share share, size_t amount,
               struct error *err);

/* Takes it whatever the limits, in place of what the lease held. */
void lease_impose(struct lease *lease, struct account *account, enum share share, size_t amount);

/* Harmless at any time. */
void lease_end(struct lease *lease);

/* If a call's method needs a share of something, leases that until the call is answered. */
int lease_for_call(struct rpc_call *call, struct account *account, struct error *err);
