/*
 * A one-way flow of bytes beside a call, paced by credit.
 *
 * The caller picks an id and names it in a call's parameters; each side then opens a stream of that
 * id, and closes it when the call is answered. Notifications for a stream that is not open are
 * dropped, since they may have crossed that answer. The sender starts with RPC_STREAM_WINDOW bytes
 * of credit, and the receiver grants more as it gets rid of what it was sent.
 *
 * The owner embeds the struct, zeroed, and sets its callbacks, which may close it. When the peer
 * closes, so does the stream; a closed stream has no room, and ignores whatever it is asked to do.
 */
#pragma once

#include "rpc/peer.h"

#define RPC_STREAM_WINDOW (256 * KiB)
#define RPC_STREAMS_MAX 1024 /* on one peer */

struct rpc_stream {
    /* A receiver sets `on_data`, and may set `on_end`. */
    void (*on_data)(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size);
    void (*on_end)(struct rpc_stream *stream);
    /* A sender sets this instead. It runs when rpc_stream_room() may have grown. */
    void (*on_room)(struct rpc_stream *stream);

    struct rpc_peer *peer; /* NULL unless open */
    uint32_t id;
    uint64_t credit;  /* what the sender may still send */
    uint64_t offset;  /* just past the last byte carried */
    uint64_t out_end; /* what the peer's `out_start` will be when that byte has left */
    bool ended;
    bool contiguous; /* a receiver's choice: a gap is a protocol error */
    bool stalled;    /* it had credit, but the peer's output was backed up */
    struct list node;
};

/* An `id` of 0 picks a free one. */
int rpc_stream_open(struct rpc_stream *stream, struct rpc_peer *peer, uint32_t id,
                    struct error *err);
void rpc_stream_close(struct rpc_stream *stream);

/* How much may be written now: the credit, or less while the peer's output is backed up. */
size_t rpc_stream_room(struct rpc_stream *stream);

/* `size` must be within the credit, and `offset` not before `stream->offset`. */
void rpc_stream_write(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size);
void rpc_stream_end(struct rpc_stream *stream);

/*
 * Says that the receiver has space for `space` bytes in all, and tops up the sender's credit to
 * that, or to the window. Small amounts are saved up, to spare notifications.
 */
void rpc_stream_allow(struct rpc_stream *stream, size_t space);
