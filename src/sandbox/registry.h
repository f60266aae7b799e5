/* Finding sandboxes. Ids, names and idempotency keys all mean something only within a tenant. */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "base/map.h"

#include <hutch/types.h>

struct sandbox;

struct registry {
    struct list all; /* oldest first */
    struct map by_name, by_key, by_order;
    uint64_t last_order;
    uint32_t in_state[HUTCH_STATE_SUSPENDED + 1];
    size_t creating_weight; /* of all tenants; see request_weight() */
};

void registry_init(struct registry *registry);
void registry_fini(struct registry *registry);

/* Fails if a name could be taken for an id. */
int registry_check_name(const char *name, struct error *err);

/* A name or key that is taken stays with its holder. */
void registry_add(struct registry *registry, struct sandbox *sandbox);
void registry_remove(struct registry *registry, struct sandbox *sandbox);

/* Frees its idempotency key ahead of its removal. */
void registry_drop_key(struct registry *registry, struct sandbox *sandbox);

/* Each returns NULL if there is none. */
struct sandbox *registry_find(const struct registry *registry, const char *tenant,
                              const char *id_or_name);
struct sandbox *registry_find_key(const struct registry *registry, const char *tenant,
                                  const char *key);

/* Says that there is no such sandbox, and returns -1. */
int registry_miss(const char *id_or_name, struct error *err);

/* The oldest, of any tenant, whose `order` is beyond this. */
struct sandbox *registry_after(const struct registry *registry, uint64_t order);

/* The newest whose `order` is below this, or of all if that is 0. */
struct sandbox *registry_before(const struct registry *registry, uint64_t order);
