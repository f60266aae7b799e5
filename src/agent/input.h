/*
 * A process's standard input: a pipe or terminal, and the bytes that are waiting for room in it.
 * Once nobody can read the pipe, whatever is sent is discarded, so that its sender is never left
 * waiting.
 */
#pragma once

#include "rpc/peer.h"
#include "rpc/stream.h"

#include <ev.h>

/* A zeroed one is closed. */
struct input {
    bool open, ending;
    bool terminal, mid_line;
    uint64_t size; /* of all that has arrived */
    ev_io writable;
    struct buf queue;
    struct input_feeder *feeder;
    struct rpc_call *writer; /* a process.write that waits for the queue to shrink */
};

/* A stream that feeds an input. It starts zeroed. */
struct input_feeder {
    struct rpc_stream stream;
    struct input *input;
};

/* Starts with `data`, and ends after it unless `keep_open`. Returns the reading end, or -1. */
int input_open(struct input *input, struct hutch_bytes data, bool keep_open, struct error *err);

/* The same for a terminal, whose master stays the caller's. Returns 0 or -1. */
int input_open_terminal(struct input *input, int master, struct hutch_bytes data, bool keep_open,
                        struct error *err);

/* Ends it after what has arrived. A terminal only gets the key for that, and stays open. */
void input_end(struct input *input);
void input_close(struct input *input);

static inline bool input_is_open(const struct input *input)
{
    return input->open && !input->ending;
}

/* Answers the call, sooner or later. */
void input_write(struct input *input, struct rpc_call *call, struct hutch_bytes data);

/* Does nothing if `stream` is 0. Otherwise the feeder must be attached before the loop runs. */
int input_feeder_open(struct input_feeder *feeder, struct rpc_peer *peer, uint32_t stream,
                      struct error *err);

/* Fails if the input is open and has another feeder. */
int input_feeder_attach(struct input_feeder *feeder, struct input *input, struct error *err);

/* Leaves the input open for the next feeder, unless the stream has ended. */
void input_feeder_close(struct input_feeder *feeder);
