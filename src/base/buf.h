/* A queue of bytes: append at the back, consume from the front. A zeroed one is empty. */
#pragma once

#include "base/scope.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define auto_buf auto_with(buf_fini)

struct buf {
    uint8_t *data; /* the first byte not yet consumed; moves whenever the buffer changes */
    size_t size;
    uint8_t *base;
    size_t capacity;
    bool wipes; /* it may hold a secret, so what it lets go of is erased */
};

/* Releases the memory and leaves an empty, usable buffer. */
void buf_fini(struct buf *buf);

/* Returns room for `size` more bytes. Add what was used of it to `buf->size`. */
uint8_t *buf_reserve(struct buf *buf, size_t size) __attribute__((returns_nonnull));

void buf_append(struct buf *buf, const void *data, size_t size);
void buf_printf(struct buf *buf, const char *format, ...) printf_like(2);

/* Drops `size` bytes from the front. A large buffer that runs empty gives its memory back. */
void buf_consume(struct buf *buf, size_t size);

/* Drops the oldest bytes until at most `size` remain, and returns how many went. */
size_t buf_keep_last(struct buf *buf, size_t size);

/* The contents as a C string, valid until the next change. */
char *buf_text(struct buf *buf) __attribute__((returns_nonnull));

/* Appends one read(2) of at most `limit` bytes, and returns its result. */
ssize_t buf_read(struct buf *buf, int fd, size_t limit);

/*
 * Consumes what one write(2) takes, and returns its result. A socket whose other end has gone
 * gives EPIPE and no signal.
 */
ssize_t buf_write(struct buf *buf, int fd);
