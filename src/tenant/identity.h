/* Who is at the other end of a Unix socket, and what the operator's groups make of them. */
#pragma once

#include "tenant/tenancy.h"

#define TENANT_SIZE 65

/* As the kernel recorded them when the peer connected. */
struct identity {
    uid_t uid;
    struct groups groups;
};

int identity_read(struct identity *identity, int fd, struct error *err);
void identity_fini(struct identity *identity);

/* The highest that it has, or HUTCH_ROLE_UNKNOWN for none. */
enum hutch_role identity_role(const struct identity *identity, const struct tenancy *tenancy);

/* The tenant that its connections begin in. */
void identity_home(const struct identity *identity, const struct tenancy *tenancy,
                   char tenant[TENANT_SIZE]);

bool identity_may_assume(const struct identity *identity, const struct tenancy *tenancy,
                         const char *tenant);
