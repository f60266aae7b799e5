/*
 * Streams are paced by credit, but replies are not, and one may hold megabytes. Whoever has a large
 * one takes a turn here first, so that many at once cannot pile up in the link's output.
 */
#pragma once

#include "rpc/peer.h"

#include <ev.h>

/* It starts zeroed. */
struct backlog_turn {
    ev_prepare watcher;
    const struct rpc_peer *peer;
    ev_async *wake;
};

/* Whether the peer has room for a large reply. If not, `wake` is fed an event when it has. */
bool backlog_take_turn(struct backlog_turn *turn, const struct rpc_peer *peer, ev_async *wake);

void backlog_leave(struct backlog_turn *turn);
