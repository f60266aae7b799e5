/* A program that serves the daemon over a channel. If it dies, the next request starts another. */
#pragma once

#include "base/op.h"
#include "rpc/channel.h"

#define HELPER_ARGS_MAX 4

struct helper {
    const struct engine *engine;
    char *argv[HELPER_ARGS_MAX];

    struct channel channel;
    bool connected;
    bool lost; /* its last process died, and no other has yet been seen to last */
    ev_tstamp started_at;

    /* While `busy`, a worker has the rest. */
    struct job job;
    bool busy;
    int its_end, pidfd;
};

/* `argv` starts with the name of one of our programs, and ends with NULL. Blocks. */
int helper_init(struct helper *helper, const struct engine *engine, const char *const *argv,
                struct error *err);

/* After the workers have gone. Blocks. A zeroed helper is fine. */
void helper_fini(struct helper *helper);

/* Ends the process, and fails what it was asked. Not from inside a reply. */
void helper_retire(struct helper *helper);

/* A channel to make a request on now, or NULL. */
struct channel *helper_channel(struct helper *helper, struct error *err);

/* Starts another if it has died. It is well again once that one has lasted a moment. */
bool helper_is_well(struct helper *helper);
