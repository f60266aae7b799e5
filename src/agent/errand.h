/*
 * Work on a whole tree, which may take any time, is done by a child of the agent. So it is plain
 * blocking code, the agent keeps answering, a full pipe is its flow control, and to cancel is to
 * kill. The child acts as the call's user, and counts against the commands' limits.
 */
#pragma once

#include "agent/file.h"
#include "rpc/peer.h"

#define ERRANDS_MAX 64

/* What the child is given. */
struct errand_job {
    const void *params;
    const char *path; /* absolute */
    int stream;       /* a pipe from or to the caller */
    void *result;     /* zeroed; the reply is made from it, and it may point into itself */
};

struct errand_spec {
    int (*run)(const struct errand_job *job, struct error *err);
    const void *params;
    const char *path, *user;
    uint32_t upload, download; /* at most one */
    size_t result_size;
};

/* Answers the call, sooner or later. */
void errand_start(struct rpc_call *call, const struct errand_spec *spec);

/* For the child: appends a MessagePack map to `out`, and sends that on once there is enough. */
int errand_put(const struct errand_job *job, struct buf *out, const struct rpc_type *type,
               const void *value, struct error *err);
int errand_flush(const struct errand_job *job, struct buf *out, struct error *err);
