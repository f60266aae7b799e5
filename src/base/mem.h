/*
 * Allocation that cannot fail. Every size that a peer controls is bounded before it gets here, so
 * running out of memory is not an input error: these abort. Release the results with free().
 */
#pragma once

#include "base/scope.h"

#include <stdbool.h>
#include <string.h>

#define mem_new(type) ((type *)mem_zalloc(sizeof(type)))

void *mem_check(void *allocated) __attribute__((returns_nonnull));
void *mem_zalloc(size_t size) __attribute__((malloc, returns_nonnull));
void *mem_resize(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *mem_printf(const char *format, ...) printf_like(1) __attribute__((returns_nonnull));

/* Copies `text`; NULL stays NULL. */
char *mem_strdup(const char *text);

static inline bool mem_is_zero(const void *data, size_t size)
{
    const char *bytes = data;

    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}
