/* Scope-bound cleanup, and the few macros that every file wants. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define KiB (1ULL << 10)
#define MiB (1ULL << 20)
#define GiB (1ULL << 30)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define printf_like(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#define auto_with(cleanup_fn) __attribute__((cleanup(cleanup_fn)))
#define auto_free auto_with(scope_free)
#define auto_close auto_with(fd_close)

/* Moves a pointer out of its variable, so that the scope no longer frees it. */
#define take_ptr(variable)                                                                         \
    ({                                                                                             \
        __auto_type taken_ = (variable);                                                           \
        (variable) = NULL;                                                                         \
        taken_;                                                                                    \
    })

static inline int take_fd(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

/* Closes `*fd` if it is open, marks it closed, and leaves errno alone. */
static inline void fd_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(take_fd(fd));
    errno = saved;
}

static inline void scope_free(void *variable)
{
    free(*(void **)variable);
}
