#include "sandbox/request.h"

#include "base/clock.h"
#include "base/mem.h"
#include "rpc/encode.h"
#include "rpc/value.h"
#include "sandbox/sandbox.h"
#include "secret/grant.h"

/* A create can wait for an hour, and outlive its connection, so no limit of a connection's helps.
 * This is a tenant's; all together may have twice as much.
 */
#define CREATING_WEIGHT_MAX (64 * MiB)
#define WEIGHT_BASE (16 * KiB)
/* It shares a row with the rules and the grants. */
#define ENV_SIZE_MAX MiB

size_t request_weight(const struct hutch_sandbox_create_params *params)
{
    size_t weight = WEIGHT_BASE;

    for (size_t i = 0; i < params->env.count; i++)
        weight += 2 * (strlen(params->env.items[i].key) + strlen(params->env.items[i].value));
    return weight;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const struct hutch_pair *)a)->key, ((const struct hutch_pair *)b)->key);
}

/* Points `pairs` at a sorted copy, and returns that. */
static void *sort_pairs(struct hutch_pairs *pairs)
{
    struct hutch_pair *items = mem_resize(NULL, pairs->count, sizeof *items);

    for (size_t i = 0; i < pairs->count; i++)
        items[i] = pairs->items[i];
    qsort(items, pairs->count, sizeof *items, compare_keys);
    pairs->items = items;
    return items;
}

void request_digest(const struct hutch_sandbox_create_params *params, char digest[DIGEST_SIZE])
{
    struct hutch_sandbox_create_params canonical = *params;
    void *copies[] = {sort_pairs(&canonical.labels), sort_pairs(&canonical.env)};
    auto_buf struct buf encoded = {0};

    canonical.wait_ms = 0;
    rpc_encode(&encoded, &rpc_type_sandbox_create_params, &canonical);
    digest_bytes(encoded.data, encoded.size, digest);
    for (size_t i = 0; i < ARRAY_SIZE(copies); i++)
        free(copies[i]);
}

static int check_name(const struct host *host, const char *tenant, const char *name,
                      struct error *err)
{
    if (registry_check_name(name, err) < 0)
        return -1;
    if (registry_find(&host->sandboxes, tenant, name))
        return error_set(err, HUTCH_ERR_ALREADY_EXISTS, "a sandbox is already named '%s'", name);
    return 0;
}

/* Gives `info` the snapshot's image and size. */
static const struct snapshot *find_origin(const struct host *host,
                                          const struct hutch_sandbox_create_params *params,
                                          struct hutch_sandbox *info, struct error *err)
{
    const struct snapshot *origin =
        snapshots_find(&host->snapshots, info->tenant, params->snapshot, err);
    struct vmm_size size = {params->cpus, params->memory_mib, params->disk_mib};

    if (!origin || snapshot_check_shape(origin, params->image, size, err) < 0 ||
        (!params->cold && snapshot_check_fit(origin, err) < 0))
        return NULL;
    info->origin = info->parent = origin->info->id;
    info->image = origin->info->image;
    info->cpus = origin->info->cpus;
    info->memory_mib = origin->info->memory_mib;
    info->disk_mib = origin->info->disk_mib;
    return origin;
}

static int check_room(const struct host *host, const struct hutch_sandbox *info,
                      const struct hutch_sandbox_create_params *params, struct error *err)
{
    const struct tenant *tenant = tenants_find(&host->tenants, info->tenant);
    size_t weight = request_weight(params);

    if ((tenant && tenant->creating_weight + weight > CREATING_WEIGHT_MAX) ||
        host->sandboxes.creating_weight + weight > 2 * CREATING_WEIGHT_MAX)
        return error_set(err, HUTCH_ERR_BUSY, "too many creates are under way");
    return tenants_check(&host->tenants, info->tenant, SANDBOX_AMOUNTS(info), err);
}

struct stored_defaults *request_defaults(const struct hutch_sandbox_create_params *params,
                                         const struct stored_defaults *beneath, struct error *err)
{
    const struct hutch_pairs layers[] = {beneath->env, params->env};
    auto_with(map_fini) struct map places = {0};
    auto_free struct hutch_pair *items =
        mem_resize(NULL, layers[0].count + layers[1].count, sizeof *items);
    struct stored_defaults defaults = {{items}, beneath->user, beneath->cwd};
    size_t size = 0;

    for (const struct hutch_pairs *layer = layers; layer < layers + ARRAY_SIZE(layers); layer++) {
        for (size_t i = 0; i < layer->count; i++) {
            const struct hutch_pair *pair = &layer->items[i];
            struct hutch_pair *place = map_get(&places, map_text(pair->key));

            if (!place) {
                place = &items[defaults.env.count++];
                map_put(&places, map_text(pair->key), place);
            }
            *place = *pair;
        }
    }
    for (size_t i = 0; i < defaults.env.count; i++)
        size += strlen(items[i].key) + strlen(items[i].value) + 2;
    if (size <= ENV_SIZE_MAX)
        return rpc_value_copy(&rpc_type_defaults, &defaults);
    (void)error_set(err, HUTCH_ERR_TOO_LARGE,
                    "a sandbox's environment may have 1 MiB, not %zu bytes", size);
    return NULL;
}

struct stored_sandbox_row *request_row(const struct host *host, struct actor actor,
                                       const struct hutch_sandbox_create_params *params,
                                       struct error *err)
{
    struct vmm_size size =
        settings_size(host->settings, params->cpus, params->memory_mib, params->disk_mib);
    char id[ID_SIZE], digest[DIGEST_SIZE];
    struct hutch_sandbox info = {
        .id = id,
        .name = params->name,
        .state = HUTCH_STATE_CREATING,
        .image = params->image ?: host->settings->image,
        .cpus = size.cpus,
        .memory_mib = size.memory_mib,
        .disk_mib = size.disk_mib,
        .labels = params->labels,
        .ephemeral = params->ephemeral,
        .tenant = actor.tenant,
        .caller = actor.caller,
        .backend = host->vmm.name,
        .isolation = host->vmm.isolation,
        .created_ms = clock_unix_ms(),
        .on_expiry = params->on_expiry,
        .idle = params->idle,
        .checkpoints = {params->checkpoints.items, params->checkpoints.count},
    };
    struct stored_sandbox_row row = {.sandbox = &info, .order = host->sandboxes.last_order + 1};
    auto_value struct stored_grant_list *grants = NULL;
    const struct snapshot *origin = NULL;

    if (params->name && check_name(host, actor.tenant, params->name, err) < 0)
        return NULL;
    if (idle_check(params->idle, err) < 0 ||
        (params->snapshot && !(origin = find_origin(host, params, &info, err))))
        return NULL;
    if (check_room(host, &info, params, err) < 0)
        return NULL;
    /* Its processes may be holding the placeholders that they had. */
    row.grants = grants =
        grants_parse(params->secrets,
                     origin ? origin->row->heritage->grants : &(struct stored_grant_list){0}, err);
    if (!grants)
        return NULL;
    random_id(id);
    if (params->idempotency_key) {
        request_digest(params, digest);
        row.idempotency_key = params->idempotency_key;
        row.request_digest = digest;
    }
    return rpc_value_copy(&rpc_type_sandbox_row, &row);
}
