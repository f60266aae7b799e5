/* The tenant.* methods. The loop knows all that a tenant has but its images, which are files. */
#include "daemon/routes.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "daemon/server.h"
#include "image/catalog.h"
#include "image/record.h"

#include <stdio.h>

#define PAGE_SIZE_MAX 100

struct census {
    struct job job;
    struct rpc_call *call;
    struct host *host;
    bool of_all;
    char *cursor;

    /* The first so many, in order. One more than a page shows that there is another. */
    char names[PAGE_SIZE_MAX + 2][TENANT_SIZE];
    uint64_t image_bytes[PAGE_SIZE_MAX];
    size_t count;
};

static int note(void *arg, const char *name, struct error *err)
{
    struct census *census = arg;
    size_t at = census->count;

    while (at > 0 && strcmp(census->names[at - 1], name) > 0)
        at--;
    if (strcmp(name, census->cursor) <= 0 || (at > 0 && text_equal(census->names[at - 1], name)))
        return 0;
    memmove(census->names[at + 1], census->names[at], (census->count - at) * TENANT_SIZE);
    snprintf(census->names[at], TENANT_SIZE, "%s", name);
    census->count = MIN(census->count + 1, PAGE_SIZE_MAX + 1);
    return 0;
}

static int measure_images(struct job *job, struct error *err)
{
    struct census *census = container_of(job, struct census, job);
    const char *state_dir = census->host->settings->state_dir;

    if (census->of_all && fs_each(fs_path(RECORD_TENANTS, state_dir), note, census, err) < 0)
        return -1;
    for (size_t i = 0; i < MIN(census->count, PAGE_SIZE_MAX); i++) {
        if (catalog_measure(state_dir, census->names[i], &census->image_bytes[i], err) < 0)
            return -1;
    }
    return 0;
}

struct description {
    struct hutch_tenant info;
    struct hutch_ceiling ceiling;
    struct hutch_quota quotas[QUOTAS];
    const struct hutch_quota *items[QUOTAS];
};

static const struct hutch_tenant *describe(const struct census *census, size_t at,
                                           struct description *out)
{
    const char *name = census->names[at];
    const struct tenancy *tenancy = census->host->settings->tenancy;
    const struct tenant *tenant = tenants_find(&census->host->tenants, name);
    const struct policy *ceiling = tenancy_ceiling(tenancy, name);

    for (enum quota quota = 0; quota < QUOTAS; quota++) {
        uint64_t limit = tenancy_quota(tenancy, name, quota);

        out->quotas[quota] = (struct hutch_quota){
            quota_kinds[quota].key, quota_kinds[quota].bytes, tenant ? tenant->used[quota] : 0,
            limit != UNLIMITED, limit != UNLIMITED ? limit : 0};
        out->items[quota] = &out->quotas[quota];
    }
    out->quotas[QUOTA_IMAGE_SPACE].used = census->image_bytes[at];
    if (ceiling)
        out->ceiling.allow = ceiling->allow;
    out->info = (struct hutch_tenant){name, {out->items, QUOTAS}, ceiling ? &out->ceiling : NULL};
    return &out->info;
}

static void answer(const struct census *census)
{
    size_t count = MIN(census->count, PAGE_SIZE_MAX);
    auto_free struct description *descriptions = mem_resize(NULL, count, sizeof *descriptions);
    const struct hutch_tenant *items[PAGE_SIZE_MAX] = {0};
    struct hutch_tenant_list_result page = {
        {items, count}, census->count > count ? census->names[count - 1] : NULL};

    for (size_t i = 0; i < count; i++)
        items[i] = describe(census, i, &descriptions[i]);
    rpc_reply(census->call, census->of_all ? (const void *)&page : items[0]);
}

static void on_measured(struct job *job, const struct error *err)
{
    auto_free struct census *census = container_of(job, struct census, job);

    if (err)
        rpc_fail(census->call, err);
    else
        answer(census);
    free(census->cursor);
}

static struct census *census_new(struct rpc_call *call, bool of_all, const char *cursor)
{
    struct census *census = mem_new(struct census);

    census->job = (struct job){measure_images, on_measured, call_due_us(call)};
    census->call = call;
    census->host = host_of(call);
    census->of_all = of_all;
    census->cursor = mem_strdup(cursor ?: "");
    return census;
}

void daemon_tenant_get(struct rpc_call *call, const struct hutch_empty *params)
{
    struct census *census = census_new(call, false, NULL);

    note(census, client_of(call)->actor.tenant, NULL);
    workers_submit(census->host->clerks, &census->job);
}

void daemon_tenant_list(struct rpc_call *call, const struct hutch_tenant_list_params *params)
{
    struct census *census = census_new(call, true, params->cursor);
    struct host *host = census->host;

    list_each (terms, &host->settings->tenancy->named, struct terms, node)
        note(census, terms->tenant, NULL);
    list_each (tenant, &host->tenants.all, struct tenant, node)
        note(census, tenant->name, NULL);
    list_each (secret, &host->vault.secrets, struct secret, node)
        note(census, secret->label->tenant, NULL);
    workers_submit(host->clerks, &census->job);
}
