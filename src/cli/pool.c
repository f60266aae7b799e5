#include "base/text.h"
#include "base/units.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/table.h"

#include <inttypes.h>
#include <stdio.h>

#define POOL_SIZE_MAX 1024

static void print_pools(const struct hutch_pool *const *pools, size_t count)
{
    auto_table struct table table = {0};

    table_add_all(&table, "IMAGE", "CPUS", "MEMORY", "DISK", "READY", "HITS", "MISSES", "FROM",
                  "TENANT", "PROBLEM");
    table.columns = table.count;
    for (size_t i = 0; i < count; i++) {
        const struct hutch_pool *pool = pools[i];

        table_add(&table, "%s", pool->image);
        table_add(&table, "%u", pool->cpus);
        table_add_size(&table, pool->memory_mib);
        table_add_size(&table, pool->disk_mib);
        table_add(&table, "%u/%u", pool->ready, pool->size);
        table_add(&table, "%" PRIu64, pool->hits);
        table_add(&table, "%" PRIu64, pool->misses);
        table_add_all(&table, pool->snapshot ?: "-", pool->tenant, pool->problem ?: "-");
    }
    table_print(&table);
}

static void add_count(struct table *table, uint64_t count)
{
    table_add(table, "%" PRIu64, count);
}

/* `really_free` is NULL for a resource that has no such figure. */
static void add_budget(struct table *table, const char *name, const struct hutch_budget *budget,
                       const uint64_t *really_free)
{
    void (*add)(struct table *, uint64_t) = really_free ? table_add_size : add_count;

    table_add(table, "%s", name);
    add(table, budget->used);
    add(table, budget->pooled);
    add(table, budget->limit);
    add(table, budget->host);
    table_add(table, "%gx", budget->overcommit);
    if (really_free)
        add(table, *really_free);
    else
        table_add(table, "-");
}

static void print_capacity(const struct hutch_capacity_result *capacity)
{
    auto_table struct table table = {0};

    table_add_all(&table, "CAPACITY", "USED", "POOLED", "LIMIT", "HOST", "OVERCOMMIT", "FREE");
    table.columns = table.count;
    add_budget(&table, "sandboxes", capacity->sandboxes, NULL);
    add_budget(&table, "cpus", capacity->cpus, NULL);
    add_budget(&table, "memory", capacity->memory_mib, &capacity->memory_free_mib);
    add_budget(&table, "disk", capacity->disk_mib, &capacity->disk_free_mib);
    table_print(&table);
    if (capacity->waiting)
        printf("\nCreates waiting for room: %u\n", capacity->waiting);
}

static int list(struct cli *cli, bool json)
{
    auto_result const struct hutch_pool_list_result *pools = NULL;
    auto_result const struct hutch_capacity_result *capacity = NULL;

    if (hutch_pool_list(cli->hutch, NULL, &pools) < 0 ||
        hutch_capacity(cli->hutch, NULL, &capacity) < 0)
        return cli_fail_call(cli);
    if (json) {
        json_t *document = json_from_schema(&rpc_type_pool_list_result, pools);

        json_object_set_new(document, "capacity",
                            json_from_schema(&rpc_type_capacity_result, capacity));
        json_print(document);
        return 0;
    }
    print_pools(pools->pools.items, pools->pools.count);
    putchar('\n');
    print_capacity(capacity);
    return 0;
}

static int set(struct cli *cli, const struct hutch_pool_set_params *params, bool json)
{
    auto_result const struct hutch_pool *pool = NULL;

    if (hutch_pool_set(cli->hutch, params, &pool) < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(json_from_schema(&rpc_type_pool, pool));
    else
        print_pools(&pool, 1);
    return 0;
}

int cli_pool(struct cli *cli)
{
    struct hutch_pool_set_params params = {0};
    bool json = false;
    const struct flag flags[] = {
        TEMPLATE_FLAGS(&params), FROM_FLAG(&params), JSON_FLAG(&json), {0}};
    struct error err;
    uint64_t size;

    flags_parse(cli, flags, (struct operands){0, 2});
    if (cli->argc == 0) {
        if (params.image || params.cpus || params.memory_mib || params.disk_mib || params.snapshot)
            flags_refuse(cli, "a snapshot, an image and sizes are for 'set N'");
        return cli_connect(cli) ?: list(cli, json);
    }

    if (cli->argc != 2 || !text_equal(cli->argv[0], "set"))
        flags_refuse(cli, "expected 'set N', or no argument");
    if (units_count(cli->argv[1], 0, POOL_SIZE_MAX, &size, &err) < 0)
        flags_refuse(cli, "%s", err.message);
    params.size = (uint32_t)size;
    params.tenant = cli_chosen_tenant(cli);
    return cli_connect_as_self(cli) ?: set(cli, &params, json);
}
