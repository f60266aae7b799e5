#include "tenant/identity.h"

#include "base/mem.h"
#include "base/paths.h"
#include "base/text.h"

#include <stdio.h>
#include <sys/socket.h>

/* How the tenant of a user who is in no other begins. */
#define PERSONAL "uid-"

int identity_read(struct identity *identity, int fd, struct error *err)
{
    struct ucred peer;
    socklen_t size = 0;
    gid_t *items;

    /* Given no room, it says how much the supplementary groups need. */
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 ||
        (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) < 0 && errno != ERANGE))
        return error_sys(err, "cannot tell who is calling");
    items = mem_zalloc(sizeof *items + size);
    items[0] = peer.gid;
    *identity = (struct identity){peer.uid, {items, 1 + size / sizeof *items}};
    if (size > 0 && getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, items + 1, &size) < 0)
        return error_sys(err, "cannot tell the caller's groups");
    return 0;
}

void identity_fini(struct identity *identity)
{
    free(identity->groups.items);
}

static const char *first_tenant(const struct identity *identity, const struct tenancy *tenancy)
{
    list_each (terms, &tenancy->named, struct terms, node) {
        if (groups_meet(terms->members, identity->groups))
            return terms->tenant;
    }
    return groups_meet(tenancy->socket_group, identity->groups) ? DEFAULT_TENANT : NULL;
}

enum hutch_role identity_role(const struct identity *identity, const struct tenancy *tenancy)
{
    if (identity->uid == 0)
        return HUTCH_ROLE_OPERATOR;
    for (enum hutch_role role = HUTCH_ROLE_OPERATOR; role >= HUTCH_ROLE_USER; role--) {
        if (groups_meet(tenancy->roles[role], identity->groups))
            return role;
    }
    return first_tenant(identity, tenancy) ? HUTCH_ROLE_USER : HUTCH_ROLE_UNKNOWN;
}

void identity_home(const struct identity *identity, const struct tenancy *tenancy,
                   char tenant[TENANT_SIZE])
{
    const char *shared = identity_role(identity, tenancy) == HUTCH_ROLE_OPERATOR
                             ? DEFAULT_TENANT
                             : first_tenant(identity, tenancy);

    if (shared)
        snprintf(tenant, TENANT_SIZE, "%s", shared);
    else
        snprintf(tenant, TENANT_SIZE, PERSONAL "%u", identity->uid);
}

static bool is_member(const struct identity *identity, const struct tenancy *tenancy,
                      const char *tenant)
{
    const struct terms *terms = map_get(&tenancy->by_tenant, map_text(tenant));

    return (terms && groups_meet(terms->members, identity->groups)) ||
           (text_equal(tenant, DEFAULT_TENANT) &&
            groups_meet(tenancy->socket_group, identity->groups));
}

bool identity_may_assume(const struct identity *identity, const struct tenancy *tenancy,
                         const char *tenant)
{
    enum hutch_role role = identity_role(identity, tenancy);
    char home[TENANT_SIZE];

    /* Whoever takes a gateway over gains its customers, but not the host's own users. */
    if (role == HUTCH_ROLE_GATEWAY && !text_equal(tenant, DEFAULT_TENANT) &&
        !text_starts(tenant, PERSONAL))
        return true;
    identity_home(identity, tenancy, home);
    return role == HUTCH_ROLE_OPERATOR || (role && text_equal(tenant, home)) ||
           is_member(identity, tenancy, tenant);
}
