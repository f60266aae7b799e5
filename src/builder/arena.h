/* Strings and lists that all last until one moment. A zeroed arena is empty. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

#include <hutch/types.h>

#define auto_arena auto_with(arena_fini)
#define arena_printf(arena, ...) ((char *)arena_keep(arena, mem_printf(__VA_ARGS__)))

struct arena {
    struct buf blocks;
};

/* Takes over what malloc() returned, and returns it. */
void *arena_keep(struct arena *arena, void *block) __attribute__((returns_nonnull));
void arena_fini(struct arena *arena);

/* Neither changes what earlier copies of the list hold, nor copies a string. */
void arena_append(struct arena *arena, struct hutch_strings *list, const char *item);
void arena_set(struct arena *arena, struct hutch_pairs *pairs, const char *key, const char *value);

/* Returns the value, or NULL. */
const char *pairs_get(struct hutch_pairs pairs, const char *key);
