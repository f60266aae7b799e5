#include "builder/arena.h"

#include "base/mem.h"
#include "base/text.h"

void *arena_keep(struct arena *arena, void *block)
{
    buf_append(&arena->blocks, (const void *)&block, sizeof block);
    return mem_check(block);
}

void arena_fini(struct arena *arena)
{
    void **blocks = (void **)arena->blocks.data;

    for (size_t i = 0; i < arena->blocks.size / sizeof *blocks; i++)
        free(blocks[i]);
    buf_fini(&arena->blocks);
}

void arena_append(struct arena *arena, struct hutch_strings *list, const char *item)
{
    const char **items = (const char **)mem_resize(NULL, list->count + 1, sizeof *items);

    for (size_t i = 0; i < list->count; i++)
        items[i] = list->items[i];
    items[list->count++] = item;
    list->items = (const char **)arena_keep(arena, (void *)items);
}

void arena_set(struct arena *arena, struct hutch_pairs *pairs, const char *key, const char *value)
{
    struct hutch_pair *items = mem_resize(NULL, pairs->count + 1, sizeof *items);
    size_t at = pairs->count;

    for (size_t i = 0; i < pairs->count; i++) {
        items[i] = pairs->items[i];
        if (text_equal(items[i].key, key))
            at = i;
    }
    items[at] = (struct hutch_pair){key, value};
    *pairs = (struct hutch_pairs){arena_keep(arena, items), MAX(pairs->count, at + 1)};
}

const char *pairs_get(struct hutch_pairs pairs, const char *key)
{
    for (size_t i = 0; i < pairs.count; i++) {
        if (text_equal(pairs.items[i].key, key))
            return pairs.items[i].value;
    }
    return NULL;
}
