#include "sandbox/pool_set.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/paths.h"
#include "base/text.h"
#include "rpc/value.h"
#include "sandbox/host.h"

static int apply(struct pools *pools, struct snapshot *snapshot,
                 const struct hutch_pool_set_params *params, struct hutch_pool *info,
                 struct error *err)
{
    const struct hutch_snapshot *of = snapshot ? snapshot->info : NULL;
    const struct settings *settings = pools->host->settings;
    const char *image = of ? of->image : params->image ?: settings->image;
    struct vmm_size size =
        of ? (struct vmm_size){of->cpus, of->memory_mib, of->disk_mib}
           : settings_size(settings, params->cpus, params->memory_mib, params->disk_mib);
    const char *tenant = params->tenant ?: DEFAULT_TENANT;
    struct pool *pool =
        snapshot ? pools_find_from(pools, snapshot) : pools_find(pools, tenant, image, size, false);
    size_t count = 0;

    *info = (struct hutch_pool){
        image,           size.cpus, size.memory_mib, size.disk_mib, .snapshot = of ? of->id : NULL,
        .tenant = tenant};
    list_each (other, &pools->all, struct pool, node)
        count++;
    if (!pool && params->size > 0 && count >= POOLS_MAX)
        return error_set(err, HUTCH_ERR_TOO_LARGE, "there are %d pools already", POOLS_MAX);
    if (!pool) {
        pool = mem_new(struct pool);
        pool->pools = pools;
        pool->snapshot = snapshot ? snapshot_hold(snapshot) : NULL;
        pool->info = *info;
        pool->info.image = mem_strdup(image);
        pool->info.tenant = mem_strdup(tenant);
        list_init(&pool->spares);
        list_append(&pools->all, &pool->node);
    }
    pool->standard = false;
    pool_resize(pool, params->size);
    if (params->size > 0)
        *info = pool->info;
    return 0;
}

static char *key_of(const struct hutch_pool *info)
{
    bool others = !text_equal(info->tenant, DEFAULT_TENANT);

    return mem_strdup(info->snapshot)
               ?: mem_printf("%s %u %u %u%s%s", info->image, info->cpus, info->memory_mib,
                             info->disk_mib, others ? " " : "", others ? info->tenant : "");
}

int pools_set(struct pools *pools, const char *caller, const struct hutch_pool_set_params *params,
              struct hutch_pool *info, struct error *err)
{
    struct actor actor = {params->tenant ?: DEFAULT_TENANT, caller};
    struct snapshot *snapshot = NULL;
    auto_free char *key = NULL;

    if (params->snapshot) {
        snapshot = snapshots_find(&pools->host->snapshots, actor.tenant, params->snapshot, err);
        if (!snapshot ||
            snapshot_check_shape(
                snapshot, params->image,
                (struct vmm_size){params->cpus, params->memory_mib, params->disk_mib}, err) < 0)
            return -1;
    }
    if (apply(pools, snapshot, params, info, err) < 0)
        return -1;
    key = key_of(info);
    /* A size of 0 is stored too if it may be overriding the settings. */
    if (snapshot && params->size == 0)
        store_delete(pools->host->store, STORE_POOLS, key);
    else
        store_put(pools->host->store, STORE_POOLS, key, actor,
                  &(struct hutch_pool_set_params){info->image, info->cpus, info->memory_mib,
                                                  info->disk_mib, params->size, info->snapshot,
                                                  info->tenant});
    return 0;
}

static void load_pool(void *arg, void *value)
{
    auto_value struct hutch_pool_set_params *params = value;
    struct pools *pools = arg;
    struct snapshot *snapshot = snapshots_get(&pools->host->snapshots, params->snapshot);
    struct error err;

    if (params->snapshot && !snapshot)
        store_delete(pools->host->store, STORE_POOLS, params->snapshot);
    else if (apply(pools, snapshot, params, &(struct hutch_pool){0}, &err) < 0)
        log_warn("pool not restored", "image", params->image, "error", err.message);
}

static int apply_standard(struct pools *pools, struct hutch_pool *info, struct error *err)
{
    const struct settings *settings = pools->host->settings;
    struct hutch_pool_set_params params = {.size = settings->pool_size};
    int result = apply(pools, NULL, &params, info, err);
    struct pool *standard =
        pools_find(pools, DEFAULT_TENANT, settings->image, settings->size, false);

    list_each (pool, &pools->all, struct pool, node) {
        if (pool == standard)
            pool->standard = true;
        else if (pool->standard)
            pool_resize(pool, 0);
    }
    return result;
}

void pools_reconfigure(struct pools *pools)
{
    auto_free char *key = NULL;
    struct hutch_pool info;
    struct error err;

    if (apply_standard(pools, &info, &err) < 0)
        log_warn("pool not set", "image", info.image, "error", err.message);
    key = key_of(&info);
    store_delete(pools->host->store, STORE_POOLS, key);
}

int pools_load(struct pools *pools, struct error *err)
{
    if (apply_standard(pools, &(struct hutch_pool){0}, err) < 0)
        return -1;
    return store_load(pools->host->store, STORE_POOLS, load_pool, pools, err);
}
