#include "base/map.h"

#include "base/mem.h"
#include "base/random.h"

#include <assert.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAP_BUCKETS_MIN 8

struct map_entry {
    struct map_entry *next;
    void *value;
    size_t key_size;
    uint8_t key[];
};

void map_fini(struct map *map)
{
    for (size_t i = 0; i < map->bucket_count; i++) {
        for (struct map_entry *entry = map->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            free(entry);
        }
    }
    free(map->buckets);
    *map = (struct map){0};
}

/* The link that points at the key's entry, or the empty one at the end of its chain. */
static struct map_entry **locate(const struct map *map, const void *key, size_t key_size)
{
    uint64_t hash = XXH3_64bits_withSeed(key, key_size, map->seed);
    struct map_entry **link = &map->buckets[hash & (map->bucket_count - 1)];

    while (*link && ((*link)->key_size != key_size || memcmp((*link)->key, key, key_size) != 0))
        link = &(*link)->next;
    return link;
}

static void grow(struct map *map)
{
    struct map old = *map;

    if (old.bucket_count == 0)
        random_fill(&map->seed, sizeof map->seed);
    map->bucket_count = MAX(old.bucket_count * 2, MAP_BUCKETS_MIN);
    map->buckets = mem_zalloc(map->bucket_count * sizeof(struct map_entry *));

    for (size_t i = 0; i < old.bucket_count; i++) {
        while (old.buckets[i]) {
            struct map_entry *entry = old.buckets[i];

            old.buckets[i] = take_ptr(entry->next);
            *locate(map, entry->key, entry->key_size) = entry;
        }
    }
    free(old.buckets);
}

void *map_get(const struct map *map, const void *key, size_t key_size)
{
    struct map_entry *entry = map->count ? *locate(map, key, key_size) : NULL;

    return entry ? entry->value : NULL;
}

void map_put(struct map *map, const void *key, size_t key_size, void *value)
{
    struct map_entry *entry = mem_zalloc(sizeof *entry + key_size);
    struct map_entry **link;

    if (map->count == map->bucket_count)
        grow(map);
    link = locate(map, key, key_size);
    assert(!*link);

    entry->value = value;
    entry->key_size = key_size;
    memcpy(entry->key, key, key_size);
    *link = entry;
    map->count++;
}

void *map_take(struct map *map, const void *key, size_t key_size)
{
    struct map_entry **link = map->count ? locate(map, key, key_size) : NULL;
    auto_free struct map_entry *entry = link ? *link : NULL;

    if (!entry)
        return NULL;
    *link = entry->next;
    map->count--;
    return entry->value;
}
