#include "base/buf.h"

#include "base/mem.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define BUF_CAPACITY_MIN 256
#define BUF_IDLE_MAX (8 * KiB)

static void wipe(const struct buf *buf, void *data, size_t size)
{
    if (buf->wipes && data)
        explicit_bzero(data, size);
}

void buf_fini(struct buf *buf)
{
    /* What came before `data` went as it was consumed. */
    wipe(buf, buf->data, buf->size);
    free(buf->base);
    *buf = (struct buf){.wipes = buf->wipes};
}

uint8_t *buf_reserve(struct buf *buf, size_t size)
{
    size_t consumed = buf->base ? (size_t)(buf->data - buf->base) : 0;
    size_t needed = buf->size + size;

    if (buf->base && consumed + needed <= buf->capacity)
        return buf->data + buf->size;

    /* Sliding only when it frees as much as it moves keeps appending linear. */
    if (buf->base && consumed >= buf->size && needed <= buf->capacity) {
        memmove(buf->base, buf->data, buf->size);
        wipe(buf, buf->data, buf->size);
    } else {
        size_t capacity = MAX(needed + buf->size, BUF_CAPACITY_MIN);
        uint8_t *base = mem_check(malloc(capacity));

        if (buf->base)
            memcpy(base, buf->data, buf->size);
        wipe(buf, buf->data, buf->size);
        free(buf->base);
        buf->base = base;
        buf->capacity = capacity;
    }
    buf->data = buf->base;
    return buf->data + buf->size;
}

void buf_append(struct buf *buf, const void *data, size_t size)
{
    if (size == 0)
        return;
    memcpy(buf_reserve(buf, size), data, size);
    buf->size += size;
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list args;
    size_t size;

    va_start(args, format);
    size = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);

    va_start(args, format);
    vsnprintf((char *)buf_reserve(buf, size + 1), size + 1, format, args);
    va_end(args);
    buf->size += size;
}

void buf_consume(struct buf *buf, size_t size)
{
    assert(size <= buf->size);
    wipe(buf, buf->data, size);
    buf->size -= size;
    if (buf->size > 0)
        buf->data += size;
    else if (buf->capacity > BUF_IDLE_MAX)
        buf_fini(buf);
    else
        buf->data = buf->base;
}

size_t buf_keep_last(struct buf *buf, size_t size)
{
    size_t excess = buf->size > size ? buf->size - size : 0;

    buf_consume(buf, excess);
    return excess;
}

char *buf_text(struct buf *buf)
{
    *buf_reserve(buf, 1) = '\0';
    return (char *)buf->data;
}

ssize_t buf_read(struct buf *buf, int fd, size_t limit)
{
    ssize_t size = read(fd, buf_reserve(buf, limit), limit);

    if (size > 0)
        buf->size += (size_t)size;
    return size;
}

ssize_t buf_write(struct buf *buf, int fd)
{
    ssize_t size = send(fd, buf->data, buf->size, MSG_NOSIGNAL);

    if (size < 0 && errno == ENOTSOCK)
        size = write(fd, buf->data, buf->size);
    if (size > 0)
        buf_consume(buf, (size_t)size);
    return size;
}
