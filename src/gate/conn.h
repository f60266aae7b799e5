/*
 * A TCP connection, to the guest or from the daemon, with or without TLS on it. Reads are charged
 * to the sandbox's bandwidth.
 *
 * It behaves like a non-blocking socket under a level-triggered watcher: `on_ready` runs, from the
 * loop, for as long as something that conn_want() asked for may succeed.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* A write takes all that it is given, up to this much, or nothing. Larger calls are cheaper. */
#define CONN_WRITE_MAX ((size_t)64 * 1024)

struct conn;

typedef void conn_ready_fn(void *owner);

/* Gives it a new owner, who wants nothing yet. The callback may close it. */
void conn_own(struct conn *conn, conn_ready_fn *on_ready, void *owner);
void conn_want(struct conn *conn, bool read, bool write);

/*
 * As read(2) and write(2), with EAGAIN. A write that gave EAGAIN must be repeated with the same
 * bytes at its front, though they may have moved. A guest that ends TLS without close_notify has
 * reset it; a server has only closed it.
 */
ssize_t conn_read(struct conn *conn, void *data, size_t size);
ssize_t conn_write(struct conn *conn, const void *data, size_t size);

/* Whether TLS has settled on HTTP/2. */
bool conn_is_h2(const struct conn *conn);

/* Says that nothing more will be written. */
void conn_finish(struct conn *conn);

/* Both free it, and take NULL. After a close, what was written still arrives; an abort resets. */
void conn_close(struct conn *conn);
void conn_abort(struct conn *conn);
