/* The daemon's socket, and the clients on it. */
#pragma once

#include "daemon/access.h"
#include "daemon/config.h"
#include "daemon/share.h"
#include "rpc/peer.h"
#include "sandbox/host.h"

struct server {
    struct ev_loop *loop;
    struct host *host;
    struct operations *operations;
    struct rpc_tally tally;
    const struct config *config;
    char *path;
    int fd, lock;
    ev_io acceptable;
    ev_timer respite;
    struct list clients;
    size_t client_count;
    struct list pool_requests;
    struct list ports;
    struct shares shares;
};

struct client {
    struct rpc_peer peer;
    struct server *server;
    struct rights rights;
    struct actor actor; /* in `rights` */
    struct account *account;
    struct list ephemeral, ephemeral_snapshots; /* the sandboxes and snapshots that end with it */

    struct list node;
    int fd;
    ev_io readable, writable;
    ev_idle catch_up;
    struct list enclosures; /* descriptors that wait for their place in the output */
    struct lease seat, buffers;
};

/* Listens at once, so that a client that comes during start-up waits until server_start(). */
int server_init(struct server *server, struct ev_loop *loop, const struct config *config,
                struct error *err);
void server_start(struct server *server, struct host *host);

/* After a change to the tenancy: lets in those whom it names, and dismisses whoever has lost by it.
 */
void server_review_rights(struct server *server);

/* Takes no more clients or calls. Answers still go out. */
void server_stop(struct server *server);
void server_fini(struct server *server);

/* The client that made a call. Only for a call that is not stale. */
static inline struct client *client_of(const struct rpc_call *call)
{
    return container_of(call->peer, struct client, peer);
}

static inline struct host *host_of(const struct rpc_call *call)
{
    return client_of(call)->server->host;
}

static inline bool client_is_operator(const struct client *client)
{
    return client->rights.role == HUTCH_ROLE_OPERATOR;
}

/*
 * The place in a queue for a call's work. Each call of the same method that its client already has
 * under way puts it further back, so that others need not wait for the whole of a flood.
 */
uint64_t call_due_us(const struct rpc_call *call);

/* As rpc_reply(), for a call that is not stale, with a descriptor beside the reply. Takes `fd`. */
void client_reply_with(struct rpc_call *call, const void *result, int fd);

/* The caller's sandbox of that id or name. If there is none, answers the call and returns NULL. */
struct sandbox *call_find_sandbox(struct rpc_call *call, const char *id_or_name);

/* The same for a snapshot. */
struct snapshot *call_find_snapshot(struct rpc_call *call, const char *id_or_name);
