/*
 * What the operator has said about callers and tenants: the sections [roles], [tenants] and
 * [tenant NAME]. It is filled key by key, and then only read. A reload makes another.
 */
#pragma once

#include "base/buf.h"
#include "base/list.h"
#include "base/map.h"
#include "policy/policy.h"

#include <sys/types.h>

#define UNLIMITED UINT64_MAX

enum quota {
    QUOTA_SANDBOXES,
    QUOTA_RUNNING,
    QUOTA_CPUS,
    QUOTA_MEMORY,
    QUOTA_DISK,
    QUOTA_SNAPSHOTS,
    QUOTA_SNAPSHOT_SPACE,
    QUOTA_IMAGE_SPACE,
    QUOTAS
};

extern const struct quota_kind {
    const char *key;
    bool bytes;
} quota_kinds[QUOTAS];

struct groups {
    gid_t *items;
    size_t count;
};

/* One section. What it does not give comes from [tenants]. */
struct terms {
    char *tenant;
    struct list node;
    struct groups members;
    uint64_t quotas[QUOTAS];
    bool has_quota[QUOTAS], has_ceiling;
    struct policy *ceiling; /* NULL for none */
};

struct tenancy {
    struct groups roles[HUTCH_ROLE_OPERATOR + 1];
    struct groups socket_group; /* users who share the default tenant */
    struct terms standard;
    struct list named; /* in the order of the file */
    struct map by_tenant;
};

struct tenancy *tenancy_new(void);
void tenancy_free(struct tenancy *tenancy);

/* Whether the section is one of the three. */
bool tenancy_has_section(const char *section);

/*
 * As a flag spells it, [tenant NAME] is the section "tenant" with the key "NAME.KEY". Looking a
 * group up can block.
 */
int tenancy_set(struct tenancy *tenancy, const char *section, const char *key, const char *value,
                struct error *err);

/* From names or numbers, with commas or spaces between them. It can block. */
int groups_parse(struct groups *groups, const char *text, struct error *err);
bool groups_meet(struct groups some, struct groups others);

/* Whether any group but `socket_group` has a role. */
bool tenancy_names_groups(const struct tenancy *tenancy);

uint64_t tenancy_quota(const struct tenancy *tenancy, const char *tenant, enum quota quota);

/* NULL if it may grant anything. */
const struct policy *tenancy_ceiling(const struct tenancy *tenancy, const char *tenant);

/* Adds each setting that differs, as a flag spells it, with a space after it. */
void tenancy_compare(const struct tenancy *a, const struct tenancy *b, struct buf *names);
