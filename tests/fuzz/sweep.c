/* The linker sends our own objects' calls here (--wrap). Those of shared libraries go past. */
#include "fuzz.h"

#include <jansson.h>
#include <search.h>

#define WRAP(type, name, ...)                                                                      \
    type real_##name(__VA_ARGS__) __asm__("__real_" #name);                                        \
    type wrap_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                        \
    type wrap_##name(__VA_ARGS__)

static _Thread_local bool sweeping;
static void *blocks;

static int compare(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void *remember(void *block)
{
    if (sweeping && block)
        require(tsearch(block, &blocks, compare));
    return block;
}

static void *forget(void *block)
{
    if (sweeping)
        tdelete(block, &blocks, compare);
    return block;
}

WRAP(void, free, void *block)
{
    real_free(forget(block));
}

WRAP(void *, malloc, size_t size)
{
    return remember(real_malloc(size));
}

WRAP(void *, mem_zalloc, size_t size)
{
    return remember(real_mem_zalloc(size));
}

WRAP(void *, mem_resize, void *old, size_t count, size_t size)
{
    return remember(real_mem_resize(forget(old), count, size));
}

WRAP(char *, mem_strdup, const char *text)
{
    return remember(real_mem_strdup(text));
}

printf_like(1) char *wrap_mem_printf(const char *format, ...) __asm__("__wrap_mem_printf");

char *wrap_mem_printf(const char *format, ...)
{
    va_list args;
    char *text;

    va_start(args, format);
    require(vasprintf(&text, format, args) >= 0);
    va_end(args);
    return remember(text);
}

void sweep_begin(void)
{
    json_set_alloc_funcs(wrap_malloc, wrap_free);
    sweeping = true;
}

void sweep_end(void)
{
    sweeping = false;
    tdestroy(take_ptr(blocks), real_free);
}
