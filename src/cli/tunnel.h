/* One TCP connection of ours, carried to a guest's port by a call of port.connect. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <hutch/hutch.h>
#include <poll.h>

/* It must stay where it is while it is open. A zeroed one is closed. */
struct tunnel {
    struct hutch *hutch; /* NULL unless open */
    int fd;
    uint32_t call; /* 0 once it has been answered */
    uint32_t input, output;
    struct buf unwritten;
    bool ended, shut; /* the guest has sent its last byte, and we have written it */
    struct error err; /* why the call failed */
};

/* Takes `fd`, which is non-blocking. The streams in `params` are filled in here. */
void tunnel_open(struct tunnel *tunnel, struct hutch *hutch, int fd,
                 struct hutch_port_connect_params params);

/* What to wait for, and what to do when it has happened. */
struct pollfd tunnel_interest(const struct tunnel *tunnel);
void tunnel_serve(struct tunnel *tunnel, short happened);

bool tunnel_is_over(const struct tunnel *tunnel);

/* Resets a connection that had not ended. If it was not over, the struct must outlast its call. */
void tunnel_close(struct tunnel *tunnel);
