/* Unix stream sockets by path, however long the path is. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <sys/types.h>

/* Both return a descriptor or -1. */

/* The socket is non-blocking, and has `mode` from the moment that it exists. */
int sock_listen(const char *path, mode_t mode, struct error *err);

/* The socket is non-blocking, and so is the call: a full backlog is EAGAIN. */
int sock_connect(const char *path, struct error *err);

/* As send(2), with a copy of the descriptor `passenger`, and no SIGPIPE. */
ssize_t sock_send_with(int fd, const void *data, size_t size, int passenger);

/*
 * As recv(2), from a sender that passes one descriptor at a time. If one came, its number is
 * appended to `passengers`: an int, which is -1 if this process had no room for it.
 */
ssize_t sock_receive_with(int fd, void *data, size_t size, int flags, struct buf *passengers);
