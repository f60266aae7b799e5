/*
 * A peer on a Unix socket between two of our own processes. Either may serve the other, and
 * descriptors can travel beside the frames: they queue in order, and arrive no later than the
 * frames that were written with them.
 */
#pragma once

#include "base/bucket.h"
#include "rpc/peer.h"

#include <ev.h>

/* Where a program that the daemon starts finds its end. */
#define CHANNEL_HELPER_FD 3

struct channel {
    /* The other side has gone, or broken the protocol. It must lead to channel_close(). */
    void (*on_lost)(struct channel *channel, const struct error *err);
    bool takes_fds; /* or else the kernel discards them: leave it off for a side that is hostile */
    struct rate bytes_in; /* how fast it is heard, with its replies counted; zero for no limit */

    struct rpc_peer peer;
    struct ev_loop *loop;
    int fd;
    ev_io readable, writable;
    struct buf fds_in, fds_out;
    struct bucket heard;
    ev_timer respite;
};

/* Takes `fd`, which must be non-blocking. Set the three members above after this. */
void channel_open(struct channel *channel, struct ev_loop *loop, int fd,
                  const struct rpc_service *service);

/* The same on a new pair of sockets. Returns the other one, or -1. */
int channel_pair(struct channel *channel, struct ev_loop *loop, const struct rpc_service *service,
                 struct error *err);

/* Not from inside one of the peer's callbacks. Closing twice is harmless. */
void channel_close(struct channel *channel, const struct error *why);

/* Takes `fd`. Call it in the callback that writes the frame that it belongs to. */
void channel_give_fd(struct channel *channel, int fd);

/* How many of those are still here, because the other side has not read what came before. */
static inline size_t channel_unsent_fds(const struct channel *channel)
{
    return channel->fds_out.size / sizeof(int);
}

/* The oldest descriptor that has arrived, or -1. Take each that a frame comes with, wanted or not.
 */
int channel_take_fd(struct channel *channel);
