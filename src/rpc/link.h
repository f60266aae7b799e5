/*
 * The link between the daemon and an agent: an RPC peer over a connection that may drop at any
 * byte, without telling either side.
 *
 * Each direction is one numbered sequence of bytes, cut into packets. A sender keeps bytes until
 * they are acknowledged. After a drop, the host dials again and says hello, the guest says welcome,
 * each names how much it has received, and both resume from there. So every request, reply and
 * piece of a stream arrives exactly once, and the peer above never learns of the drop.
 *
 * A hello also names an epoch. A host that has no memory of the conversation (a new daemon, or a
 * clone's) picks a new one; the guest then closes its peer and starts afresh.
 *
 * A serial port shows no boundary between connections, and old bytes keep arriving after a new one
 * begins. The host therefore ignores everything up to a welcome that echoes its nonce, and says
 * nothing but hello until then. So the guest finds a hello at the very end of its input, whatever
 * came before. Half a packet cannot swallow it, because a packet only counts once its trailer is
 * seen; and payload cannot imitate it, because the host cuts packets inside any look-alike.
 */
#pragma once

#include "rpc/peer.h"

#include <ev.h>

#define LINK_VERSION 1

struct link;

/* Any may be NULL. None may call link_fini(). */
struct link_hooks {
    /* Host: returns a new non-blocking connection, or -1 to be asked again soon. */
    int (*dial)(struct link *link);
    /* Host: the guest has said welcome. */
    void (*on_up)(struct link *link);
    /* Guest: the connection has ended, and link_attach() is due when there is another. */
    void (*on_hangup)(struct link *link);
    /* The other side broke the protocol. The connection is closed, and a host stops dialling. */
    void (*on_fault)(struct link *link, const struct error *err);
};

struct link {
    struct rpc_peer peer; /* usable at all times: what is sent waits for a connection */
    uint32_t version;     /* what the two sides agreed on */
    uint64_t received;    /* bytes, in this epoch */

    struct ev_loop *loop;
    const struct link_hooks *hooks;
    int fd;
    ev_io readable, writable;
    ev_timer retry;
    bool up, dialling;
    uint64_t epoch, nonce;
    uint64_t acknowledged;  /* the number of the first byte in `peer.out` */
    uint64_t sent;          /* the number of the next byte to go into a packet */
    uint64_t received_told; /* `received` as the other side last heard it */
    struct buf wire_in, wire_out;
};

/* The guest's end has a service; the host's has none. */
void link_init(struct link *link, struct ev_loop *loop, const struct link_hooks *hooks,
               const struct rpc_service *service);

/* Closes the connection and the peer, whose requests fail with `why`. Harmless twice. */
void link_fini(struct link *link, const struct error *why);

/* Host: connects, and reconnects after every drop, until link_disconnect(). */
void link_connect(struct link *link);

/* Closes the connection, and keeps the conversation for the next one. */
void link_disconnect(struct link *link);

/* Guest: takes over a non-blocking descriptor, in place of any earlier one. */
void link_attach(struct link *link, int fd);
