/*
 * What each tenant has now, against its quotas. A tenant is only a name: this record of one comes
 * with the first thing that holds it, and goes with the last.
 */
#pragma once

#include "tenant/tenancy.h"

struct tenants {
    struct tenancy *const *tenancy; /* where to find the one in force */
    struct list all;
    struct map by_name;
};

struct tenant {
    char *name;
    uint64_t used[QUOTAS];
    size_t creating_weight; /* see request_weight() */

    struct tenants *tenants;
    struct list node;
    unsigned holds;
};

/* A part of what a tenant has. A zeroed one is nothing. */
struct holding {
    struct tenant *tenant; /* a hold */
    uint64_t amounts[QUOTAS];
};

void tenants_init(struct tenants *tenants, struct tenancy *const *tenancy);
void tenants_fini(struct tenants *tenants);

/* NULL if it has nothing. */
struct tenant *tenants_find(const struct tenants *tenants, const char *name);

/*
 * Fails with `quota_exceeded` unless the tenant may have these amounts more, or with `too_large` if
 * it could not even if it had nothing.
 */
int tenants_check(const struct tenants *tenants, const char *name, const uint64_t amounts[QUOTAS],
                  struct error *err);

/* Counts the amounts against the tenant, whatever its quotas, in place of what was there before. */
void holding_set(struct holding *holding, struct tenants *tenants, const char *name,
                 const uint64_t amounts[QUOTAS]);

/* Harmless at any time. */
void holding_clear(struct holding *holding);
