/*
 * What a connection may do. Its rights begin as its groups give them, and can only shrink. Every
 * call is judged here before its handler runs; the handlers then look for things in the caller's
 * tenant alone, which is why another's id is like one that does not exist.
 */
#pragma once

#include "rpc/peer.h"
#include "tenant/identity.h"

#define CALLER_SIZE (sizeof "uid:4294967295/" + 128)

struct rights {
    struct identity identity;
    enum hutch_role role;
    char tenant[TENANT_SIZE], caller[CALLER_SIZE];
    bool settled;                          /* it has given up being anyone else */
    struct hutch_restriction *restriction; /* with an id, and whole methods; or NULL */
};

/* Fails for a caller who has no role. Either way, follow it with rights_fini(). */
int rights_init(struct rights *rights, int fd, const struct tenancy *tenancy, struct error *err);
void rights_fini(struct rights *rights);

/* Whether another tenancy would give it the same, or more. */
bool rights_hold_under(const struct rights *rights, const struct tenancy *tenancy);

int access_check(const struct rpc_call *call, const void *params, struct error *err);
