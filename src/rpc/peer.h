/*
 * One end of a MessagePack-RPC conversation. It does no I/O: its transport appends to `in` and
 * calls rpc_peer_dispatch(), and drains `out` when `on_output` says that there is some.
 *
 * Every callback runs inside rpc_peer_dispatch(), rpc_peer_drained() or rpc_peer_close(). What it
 * is given is valid until it returns; rpc_value_copy() keeps it longer. A callback may call, reply
 * and use streams freely, but must leave closing the peer to the transport.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/histogram.h"
#include "base/list.h"
#include "base/map.h"
#include "rpc/frame.h"
#include "rpc/schema.h"

#define RPC_CALLS_MAX 1024         /* unanswered, in each direction */
#define RPC_BACKLOG_MAX (32 * MiB) /* with this much in `out`, a request is `busy` */

/* A request from the other side. It lives until it is answered, even if the peer goes first. */
struct rpc_call {
    struct rpc_peer *peer; /* NULL once the peer has closed; the answer is then dropped */
    const struct rpc_method *method;
    uint32_t id;

    /*
     * The handler may set these. `on_cancel` runs at most once: when the caller cancels, or when
     * the peer closes. The call must still be answered, then or later.
     */
    void (*on_cancel)(struct rpc_call *call);
    void *arg;

    /* The peer's `admit` may set these. The function is given `toll` when the call is answered. */
    void (*on_answered)(void *toll);
    void *toll;

    struct list node;
    struct histogram *durations; /* if its peer has a tally */
    uint64_t began_ns;
};

struct rpc_route {
    const struct rpc_method *method;
    void (*serve)(struct rpc_call *call, const void *params);
};

struct rpc_service {
    const struct rpc_route *routes; /* sorted by name */
    size_t count;
};

/* What the peers of one service have answered. */
struct rpc_tally {
    const uint64_t *now_ns;      /* a recent reading of the steady clock; calls count from it */
    struct histogram *durations; /* for each route */
    uint64_t *errors;            /* for each code */
};

/* Exactly one of `err` and `result` is set. */
typedef void rpc_reply_fn(void *arg, const struct error *err, const void *result);

struct rpc_peer {
    struct buf in, out;
    void (*on_output)(struct rpc_peer *peer);

    /*
     * A server tells its client about a mistake and goes on where it can. A peer without a service
     * is a client, to which anything unexpected is fatal.
     */
    const struct rpc_service *service;
    const struct rpc_tally *tally; /* a transport may set it */

    /* A server may set this, to see each call ahead of its handler, and refuse it. */
    int (*admit)(struct rpc_call *call, const void *params, struct error *err);

    /*
     * And this, to have a dispatch return once it has taken so long. It then sets `behind`, and its
     * transport should dispatch again before it reads any more.
     */
    uint32_t slice_us;
    bool behind;

    /*
     * A transport may set these, to keep bulk from piling up ahead of other frames. Streams then
     * fill `out` only to `bulk_max`, but one with nothing in it may always add a piece.
     */
    size_t bulk_max;
    uint64_t out_start; /* how many bytes have left `out` */

    /* For libhutch: the protocol that its user's structs are from, and so requests' parameters. */
    uint32_t params_protocol;
    bool inherited; /* replies to an earlier holder of the connection may still arrive */

    bool closed;
    struct frame_scanner scanner;
    uint32_t last_request, last_stream;
    struct map calls, requests, streams; /* by id */
    struct list call_list, request_list, stream_list;
};

void rpc_peer_init(struct rpc_peer *peer, const struct rpc_service *service,
                   void (*on_output)(struct rpc_peer *peer));

/*
 * Cuts off every stream, cancels every call, fails every request with `why`, and frees everything.
 * Closing twice is harmless.
 */
void rpc_peer_close(struct rpc_peer *peer, const struct error *why);

/*
 * Handles each whole frame in `in`. After a failure nothing more can be understood: the transport
 * should send what is in `out`, where a server has put the reason, and close the peer.
 */
int rpc_peer_dispatch(struct rpc_peer *peer, struct error *err);

/*
 * A server whose client is this far behind with reading leaves further frames in `in`. Its
 * transport should stop reading, and dispatch again when `out` has shrunk.
 */
static inline bool rpc_peer_is_backed_up(const struct rpc_peer *peer)
{
    return peer->service && peer->out.size > RPC_FRAME_MAX;
}

/* For the transport to call when `out` has shrunk. Wakes streams that were waiting for that. */
void rpc_peer_drained(struct rpc_peer *peer);

/* Sends a request. If that succeeds, `on_reply` runs exactly once, later. `id` may be NULL. */
int rpc_request(struct rpc_peer *peer, const struct rpc_method *method, const void *params,
                rpc_reply_fn *on_reply, void *arg, uint32_t *id, struct error *err);

/* Asks the other side to give up a request. Its `on_reply` still runs. */
void rpc_cancel(struct rpc_peer *peer, uint32_t id);

/* Withdraws a request's `on_reply`. The other side is not told. */
void rpc_forget(struct rpc_peer *peer, uint32_t id);

void rpc_notify(struct rpc_peer *peer, const struct rpc_method *method, const void *params);

/* Each of these answers a call and frees it. An empty result may be NULL. */
void rpc_reply(struct rpc_call *call, const void *result);
void rpc_fail(struct rpc_call *call, const struct error *err);
#define rpc_refuse(call, code, ...)                                                                \
    do {                                                                                           \
        struct error refusal_;                                                                     \
        error_format(&refusal_, code, 0, __VA_ARGS__);                                             \
        rpc_fail(call, &refusal_);                                                                 \
    } while (0)
