/*
 * A hash table from byte strings to pointers. It copies keys and never owns values. Peers choose
 * keys, so each table has a random seed. A zeroed one is empty.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct map {
    struct map_entry **buckets;
    size_t bucket_count;
    size_t count;
    uint64_t seed;
};

/* Expand to the two key arguments of the functions below. */
#define map_text(text) (text), strlen(text)
#define map_value(lvalue) &(lvalue), sizeof(lvalue)

void map_fini(struct map *map);
void *map_get(const struct map *map, const void *key, size_t key_size);

/* The key must not be there yet. */
void map_put(struct map *map, const void *key, size_t key_size, void *value);

/* Removes the key and returns its value, or NULL. */
void *map_take(struct map *map, const void *key, size_t key_size);
