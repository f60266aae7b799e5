/* The daemon's socket, and the clients on it. */
#pragma once

#include "daemon/config.h"
#include "rpc/peer.h"
#include "sandbox/host.h"

struct server {
    struct ev_loop *loop;
    struct host *host;
    const struct config *config;
    char *path;
    int fd, lock;
    ev_io acceptable;
    ev_timer respite;
    struct list clients;
    size_t client_count;
    struct list pool_requests;
    unsigned imports;
    size_t held_size; /* see relay.c */
    struct list ports;
    size_t descriptor_count; /* see port.c */
    size_t reading_count;    /* see calls_stats.c */
    unsigned transfers;      /* see transfer.h */
};

struct client {
    struct rpc_peer peer;
    struct server *server;
    struct actor actor;
    bool is_operator;      /* it runs as the daemon's own user */
    struct list ephemeral; /* sandboxes that end with it */

    struct list node;
    int fd;
    ev_io readable, writable;
    struct list enclosures; /* descriptors that wait for their place in the output */
    char caller[24];
};

/* Listens at once, so that a client that comes during start-up waits until server_start(). */
int server_init(struct server *server, struct ev_loop *loop, const struct config *config,
                struct error *err);
void server_start(struct server *server, struct host *host);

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

/* As rpc_reply(), for a call that is not stale, with a descriptor beside the reply. Takes `fd`. */
void client_reply_with(struct rpc_call *call, const void *result, int fd);

/* The caller's sandbox of that id or name. If there is none, answers the call and returns NULL. */
struct sandbox *call_find_sandbox(struct rpc_call *call, const char *id_or_name);

/* The same for a snapshot. */
struct snapshot *call_find_snapshot(struct rpc_call *call, const char *id_or_name);
