/* What the files that make up a peer share. */
#pragma once

#include "rpc/peer.h"

enum rpc_frame_type { RPC_REQUEST, RPC_RESPONSE, RPC_NOTIFICATION };

/* A request of ours that has not been answered. */
struct rpc_pending {
    const struct rpc_method *method;
    uint32_t id;
    rpc_reply_fn *on_reply; /* NULL once forgotten */
    void *arg;
    struct list node;
};

/* Sends `err` as the answer to the request `*id`, or as an `rpc.error` if `id` is NULL. */
void rpc_send_error(struct rpc_peer *peer, const uint32_t *id, const struct error *err);

void rpc_pending_finish(struct rpc_peer *peer, struct rpc_pending *pending, const struct error *err,
                        const void *result);
void rpc_call_cancel(struct rpc_call *call);

/* The stream notifications. Each failure is fatal to the peer. */
int rpc_stream_on_data(struct rpc_peer *peer, const void *params, struct error *err);
int rpc_stream_on_credit(struct rpc_peer *peer, const void *params, struct error *err);
int rpc_stream_on_end(struct rpc_peer *peer, const void *params, struct error *err);
