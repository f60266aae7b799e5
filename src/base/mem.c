#include "base/mem.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void *mem_check(void *allocated)
{
    if (!allocated) {
        fputs("hutch: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

void *mem_zalloc(size_t size)
{
    return mem_check(calloc(1, MAX(size, 1)));
}

void *mem_resize(void *old, size_t count, size_t size)
{
    return mem_check(reallocarray(old, MAX(count, 1), size));
}

char *mem_printf(const char *format, ...)
{
    va_list args;
    char *text;

    va_start(args, format);
    if (vasprintf(&text, format, args) < 0)
        text = NULL;
    va_end(args);
    return mem_check(text);
}

char *mem_strdup(const char *text)
{
    return text ? mem_check(strdup(text)) : NULL;
}
