/*
 * Gives a link each connection that comes from an admitted address. The newest replaces the one
 * before, whose end the guest may never have seen. It needs nothing else of the agent.
 */
#pragma once

#include "rpc/link.h"

#include <sys/socket.h>

typedef bool listener_admits_fn(const struct sockaddr_storage *address);

struct listener {
    struct link *link;
    listener_admits_fn *admits;
    ev_io readable;
};

/* Takes over a non-blocking socket that is listening. */
void listener_start(struct listener *listener, struct link *link, int fd,
                    listener_admits_fn *admits);

/* Admits the host, and none of the guest's own processes. */
bool listener_is_vsock_host(const struct sockaddr_storage *address);
