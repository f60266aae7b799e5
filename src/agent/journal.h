/*
 * One output of a process: a pipe, and the newest bytes that came through it, by offset.
 *
 * The bytes are in a ring that doubles as it fills. When it can grow no more, new bytes replace the
 * oldest, unless a streaming reader still needs those: then the pipe is left to fill, and the
 * writer blocks. All rings share one budget, within which the large make room for the small.
 *
 * What was sent may yet be lost with the daemon. So a reader also needs the last window that it
 * sent, and when it is cut off, its place is kept for a while for the caller to come back to.
 */
#pragma once

#include "rpc/stream.h"

#include <ev.h>

#define JOURNAL_MAX (1 * MiB)

struct journal {
    int pipe[2]; /* the writing end stays open until the seal, so that only data wakes the agent */
    bool terminal;
    ev_io readable;
    uint8_t *ring;
    size_t capacity;
    uint64_t origin;     /* an offset that falls on the ring's first byte */
    uint64_t start, end; /* the offsets held */
    uint64_t limit;      /* where `end` stops; UINT64_MAX until the seal */
    uint64_t place;      /* is kept while `keeping` runs */
    unsigned awaited;    /* readers that were cut off, and are not back */
    ev_timer keeping;
    struct list readers, node;
};

/* Zero it, and set `wake`. */
struct journal_reader {
    ev_async *wake; /* is fed an event whenever journal_reader_pump() has something to do */
    uint64_t offset, dropped;
    bool streams;
    struct rpc_stream stream;
    struct journal *journal;
    struct list node;
};

/* journal_fini() is due even if this fails. */
int journal_init(struct journal *journal, struct error *err);

/* Puts a terminal in place of a pipe that has not been used. */
int journal_use_terminal(struct journal *journal, const struct hutch_terminal *size,
                         struct error *err);

/* It must have no readers. Whoever still has the pipe open may go on writing, to nobody. */
void journal_fini(struct journal *journal);

/* Ends the journal after what is in the pipe now. Later bytes are read and discarded. */
void journal_seal(struct journal *journal);

/* How many bytes are known to have been written. */
uint64_t journal_size(const struct journal *journal);

/* Makes the reader a streaming one, unless `stream` is 0. */
int journal_reader_open(struct journal_reader *reader, struct rpc_peer *peer, uint32_t stream,
                        struct error *err);
void journal_reader_attach(struct journal_reader *reader, struct journal *journal, uint64_t offset);

/* For a reader that is about to be closed because the link is gone. */
void journal_reader_keep_place(struct journal_reader *reader);

/* For a guest that has become another sandbox, to which no reader will come back. */
void journals_forget_places(void);

/* Closes its stream and detaches it, as far as it has either. */
void journal_reader_close(struct journal_reader *reader);

/* Streams what it can. Returns true once the journal is complete and nothing is left to stream. */
bool journal_reader_pump(struct journal_reader *reader);

/* Takes all that the reader has not had. The bytes are valid until the loop runs again. */
struct hutch_bytes journal_reader_rest(struct journal_reader *reader);
