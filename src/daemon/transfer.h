/*
 * A call that moves an archive. It takes turns between the loop, which serves its stream, and short
 * jobs on workers, so a slow client holds no thread.
 */
#pragma once

#include "daemon/server.h"
#include "rpc/stream.h"

/* The owner embeds it, zeroed, and sets the two functions and the stream's callbacks. */
struct transfer {
    /* Does what can be done now. It runs after each job that succeeds, and may run during one. */
    void (*advance)(struct transfer *transfer);
    /* Runs once no job is out, and must end in transfer_finish(). */
    void (*abandon)(struct transfer *transfer);
    struct rpc_stream stream;

    struct rpc_call *call;
    struct server *server;
    struct host *host;
    char *tenant, *caller;
    struct buf pending; /* between the stream and the jobs; the loop's */
    struct job job;
    bool busy;
    ev_timer silence;
    struct error failure;
};

/* Answers the call if it fails. */
int transfer_start(struct transfer *transfer, struct rpc_call *call, uint32_t stream);

/* For whenever the stream has moved. */
void transfer_poke(struct transfer *transfer);

void transfer_submit(struct transfer *transfer, int (*run)(struct job *job, struct error *err));
void transfer_fail(struct transfer *transfer, const struct error *why);

/* Answers the call, with the failure if there was one. */
void transfer_finish(struct transfer *transfer, const void *result);
