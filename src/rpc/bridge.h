/*
 * Joins a stream socket to a pair of streams. Each direction ends by itself, as a socket's does,
 * and a slow reader at either end slows the writer at the other. It holds at most one window.
 */
#pragma once

#include "rpc/stream.h"

#include <ev.h>

/* The owner zeroes it, and sets the first two. Both run only from the loop or from the peer. */
struct bridge {
    /* Both directions have ended, or the socket has failed. It must lead to bridge_close(). */
    void (*on_done)(struct bridge *bridge, int errnum);
    /* May be NULL. Something has passed, or is waiting to; `awaited` if the peer has to act on it.
     */
    void (*on_traffic)(struct bridge *bridge, bool awaited);

    struct rpc_stream in, out; /* to the socket, and from it */
    uint64_t bytes_in, bytes_out;

    struct ev_loop *loop; /* NULL while it has no socket */
    int fd;
    ev_io readable, writable;
    struct buf unwritten;
    bool shut, exhausted; /* the socket is done with writing, and with reading */
    int errnum;           /* why writing failed */
};

/* An id of 0 picks a free one. What arrives waits for the socket. */
int bridge_open(struct bridge *bridge, struct rpc_peer *peer, uint32_t in, uint32_t out,
                struct error *err);

/* Takes `fd`, which is connected and non-blocking. */
void bridge_start(struct bridge *bridge, struct ev_loop *loop, int fd);

/* Leaves the peer, once `in` has ended, and only goes on writing what is left of that. */
void bridge_drain(struct bridge *bridge);

/* Resets a TCP connection that had not ended both ways. Harmless at any time. */
void bridge_close(struct bridge *bridge);
