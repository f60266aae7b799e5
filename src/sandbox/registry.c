#include "sandbox/registry.h"

#include "base/mem.h"
#include "sandbox/sandbox.h"

/* Unambiguous, since no tenant has a slash in its name. */
static char *scoped(const char *tenant, const char *text)
{
    return mem_printf("%s/%s", tenant, text);
}

static struct sandbox *look_up(const struct map *map, const char *tenant, const char *text)
{
    auto_free char *key = scoped(tenant, text);

    return map_get(map, map_text(key));
}

static void enter(struct map *map, struct sandbox *sandbox, const char *text)
{
    auto_free char *key = text ? scoped(sandbox->info->tenant, text) : NULL;

    if (key && !map_get(map, map_text(key)))
        map_put(map, map_text(key), sandbox);
}

static void strike(struct map *map, struct sandbox *sandbox, const char *text)
{
    auto_free char *key = text ? scoped(sandbox->info->tenant, text) : NULL;

    if (key && map_get(map, map_text(key)) == sandbox)
        map_take(map, map_text(key));
}

int registry_check_name(const char *name, struct error *err)
{
    if (strlen(name) == ID_LENGTH && strspn(name, "0123456789abcdef") == ID_LENGTH)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "the name '%s' looks like an id; choose another", name);
    return 0;
}

void registry_init(struct registry *registry)
{
    list_init(&registry->all);
}

void registry_fini(struct registry *registry)
{
    map_fini(&registry->by_name);
    map_fini(&registry->by_key);
    map_fini(&registry->by_order);
}

void registry_add(struct registry *registry, struct sandbox *sandbox)
{
    uint64_t order = sandbox->row->order;
    struct sandbox *next = order > registry->last_order ? NULL : registry_after(registry, order);

    list_append(next ? &next->node : &registry->all, &sandbox->node);
    registry->last_order = MAX(registry->last_order, order);
    map_put(&registry->by_order, map_value(order), sandbox);
    enter(&registry->by_name, sandbox, sandbox->info->id);
    enter(&registry->by_name, sandbox, sandbox->info->name);
    enter(&registry->by_key, sandbox, sandbox->row->idempotency_key);
}

void registry_drop_key(struct registry *registry, struct sandbox *sandbox)
{
    strike(&registry->by_key, sandbox, sandbox->row->idempotency_key);
}

void registry_remove(struct registry *registry, struct sandbox *sandbox)
{
    list_remove(&sandbox->node);
    map_take(&registry->by_order, map_value(sandbox->row->order));
    strike(&registry->by_name, sandbox, sandbox->info->id);
    strike(&registry->by_name, sandbox, sandbox->info->name);
    registry_drop_key(registry, sandbox);
}

struct sandbox *registry_find(const struct registry *registry, const char *tenant,
                              const char *id_or_name)
{
    return look_up(&registry->by_name, tenant, id_or_name);
}

struct sandbox *registry_find_key(const struct registry *registry, const char *tenant,
                                  const char *key)
{
    return look_up(&registry->by_key, tenant, key);
}

int registry_miss(const char *id_or_name, struct error *err)
{
    return error_set(err, HUTCH_ERR_SANDBOX_NOT_FOUND, "there is no sandbox '%s'", id_or_name);
}

struct sandbox *registry_after(const struct registry *registry, uint64_t order)
{
    struct sandbox *before = map_get(&registry->by_order, map_value(order));

    if (before)
        return list_item(&registry->all, before->node.next, offsetof(struct sandbox, node));
    list_each (sandbox, &registry->all, struct sandbox, node) {
        if (sandbox->row->order > order)
            return sandbox;
    }
    return NULL;
}

struct sandbox *registry_before(const struct registry *registry, uint64_t order)
{
    const struct sandbox *next = map_get(&registry->by_order, map_value(order));

    if (!next && order > 0)
        next = registry_after(registry, order);
    return list_item(&registry->all, next ? next->node.prev : registry->all.prev,
                     offsetof(struct sandbox, node));
}
