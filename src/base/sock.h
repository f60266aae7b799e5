/* Unix stream sockets by path, however long the path is. Both calls return a descriptor or -1. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* The socket is non-blocking, and has `mode` from the moment that it exists. */
int sock_listen(const char *path, mode_t mode, struct error *err);

/* The socket is non-blocking, and so is the call: a full backlog is EAGAIN. */
int sock_connect(const char *path, struct error *err);
