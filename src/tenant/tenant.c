#include "tenant/tenant.h"

#include "base/mem.h"

#include <inttypes.h>

void tenants_init(struct tenants *tenants, struct tenancy *const *tenancy)
{
    tenants->tenancy = tenancy;
    list_init(&tenants->all);
}

void tenants_fini(struct tenants *tenants)
{
    map_fini(&tenants->by_name);
}

struct tenant *tenants_find(const struct tenants *tenants, const char *name)
{
    return map_get(&tenants->by_name, map_text(name));
}

static struct tenant *hold(struct tenants *tenants, const char *name)
{
    struct tenant *tenant = tenants_find(tenants, name);

    if (!tenant) {
        tenant = mem_new(struct tenant);
        tenant->name = mem_strdup(name);
        tenant->tenants = tenants;
        list_append(&tenants->all, &tenant->node);
        map_put(&tenants->by_name, map_text(name), tenant);
    }
    tenant->holds++;
    return tenant;
}

static void release(struct tenant *tenant)
{
    if (--tenant->holds > 0)
        return;
    map_take(&tenant->tenants->by_name, map_text(tenant->name));
    list_remove(&tenant->node);
    free(tenant->name);
    free(tenant);
}

void holding_set(struct holding *holding, struct tenants *tenants, const char *name,
                 const uint64_t amounts[QUOTAS])
{
    struct tenant *tenant = hold(tenants, name);

    holding_clear(holding);
    holding->tenant = tenant;
    for (enum quota quota = 0; quota < QUOTAS; quota++) {
        holding->amounts[quota] = amounts[quota];
        tenant->used[quota] += amounts[quota];
    }
}

void holding_clear(struct holding *holding)
{
    if (!holding->tenant)
        return;
    for (enum quota quota = 0; quota < QUOTAS; quota++)
        holding->tenant->used[quota] -= holding->amounts[quota];
    release(take_ptr(holding->tenant));
}

static int refuse(const char *tenant, enum quota quota, uint64_t used, uint64_t wanted,
                  uint64_t limit, struct error *err)
{
    const struct quota_kind *kind = &quota_kinds[quota];
    uint64_t unit = kind->bytes ? MiB : 1;
    const char *suffix = kind->bytes ? " MiB" : "";

    return error_set(err, wanted > limit ? HUTCH_ERR_TOO_LARGE : HUTCH_ERR_QUOTA_EXCEEDED,
                     "tenant '%s' has a quota of %" PRIu64 "%s for %s, has used %" PRIu64
                     "%s, and needs %" PRIu64 "%s more; see 'hutch tenant'",
                     tenant, limit / unit, suffix, kind->key, used / unit, suffix,
                     (wanted + unit - 1) / unit, suffix);
}

int tenants_check(const struct tenants *tenants, const char *name, const uint64_t amounts[QUOTAS],
                  struct error *err)
{
    const struct tenant *tenant = tenants_find(tenants, name);

    for (enum quota quota = 0; quota < QUOTAS; quota++) {
        uint64_t used = tenant ? tenant->used[quota] : 0, wanted = amounts[quota];
        uint64_t limit = wanted ? tenancy_quota(*tenants->tenancy, name, quota) : UNLIMITED;

        if (used + wanted > limit)
            return refuse(name, quota, used, wanted, limit, err);
    }
    return 0;
}
