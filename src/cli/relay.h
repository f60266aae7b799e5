/*
 * Sees one call through while its streams flow to and from our own descriptors: all at once, in
 * constant memory, and with an ear for signals.
 *
 * Set `cli` and zero the rest; name the streams from relay_upload() and relay_download() in a
 * call whose callback calls relay_answered(); then hand the call to relay_run().
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "cli/cli.h"

#define RELAY_SINKS_MAX 2

struct relay_end {
    uint32_t stream; /* 0 if this end is not in use */
    int fd;
    const char *name; /* for messages */

    uint64_t offset; /* just past the last byte that was read, or that arrived */

    /* A source's: */
    struct buf recent; /* all that may not have arrived, if the call can be taken up again */
    size_t unsent;     /* of that */
    bool ended;

    /* A sink's: */
    struct buf pending;
    size_t write_max;
};

struct relay {
    struct cli *cli;

    const char *sandbox, *process;
    bool owns;     /* the first signal is passed to that process; any other cancels the call */
    bool terminal; /* ours stands in for the process's; unless we own it, keys can detach us */

    /*
     * If set, it runs when the daemon has gone, with the signals and the terminal as they were.
     * It returns a call to go on with, or 0.
     */
    uint32_t (*reconnect)(struct relay *relay);

    struct relay_end source, sinks[RELAY_SINKS_MAX];
    size_t sink_count;
    uint32_t call;
    unsigned unanswered;
    int passed_signal;
    int abandoned; /* the exit status, once the call's own outcome no longer matters */
    bool failed, detaching, detached;
    struct error err;
};

/* Each returns a stream's id. The descriptor stays the caller's. */
uint32_t relay_upload(struct relay *relay, int fd, const char *name);
uint32_t relay_download(struct relay *relay, int fd, const char *name);

/*
 * Gives every end a stream on a new connection. The source, unless it is no longer `wanted`, goes
 * back to `offset`. Returns -1, having failed the relay, if it cannot.
 */
int relay_reopen(struct relay *relay, bool wanted, uint64_t offset);

void relay_answered(struct relay *relay, const struct hutch_error *error);

/*
 * `call` may be the 0 of one that failed to start. Returns 0 if it succeeded and all its output is
 * written, or else a status. A signal during the wait for a cancellation closes the connection,
 * leaving `cli->hutch` NULL.
 */
int relay_run(struct relay *relay, uint32_t call);
