/*
 * Joins a stream of a client's to one of a guest's.
 *
 * A splice gives the sender only as much credit as the receiver has room for, so a slow reader
 * slows the writer at the far end. Credit counts bytes and not the frames around them, which make a
 * window of one-byte pieces 45 times larger. So while the receiver is backed up, or not there yet,
 * a splice gathers what arrives into one piece.
 */
#pragma once

#include "rpc/stream.h"
#include "sandbox/use.h"

/* The owner zeroes it. */
struct splice {
    struct use *use; /* the owner may set it, to have it told of traffic */
    uint64_t carried;

    struct rpc_stream from, to;
    bool upload;
    struct buf held; /* at most a window */
    uint64_t held_offset;
};

/* The client's end comes first. The guest's gets an id of its own, which is put in `id`. */
int splice_open_client(struct splice *splice, bool upload, struct rpc_peer *client, uint32_t id,
                       struct error *err);
int splice_open_guest(struct splice *splice, struct rpc_peer *guest, uint32_t *id,
                      struct error *err);

/* Once the guest has been told that id: passes on what has come meanwhile. */
void splice_start(struct splice *splice);

void splice_close(struct splice *splice);
