/*
 * The Model Context Protocol: JSON-RPC, a message to a line. It does no I/O with its client. The
 * transport gives it what arrives, drains `out`, and calls mcp_session_dispatch() for the daemon.
 *
 * Older clients open with `initialize`, and newer ones name their version in each request. The
 * server remembers neither: each request gets an answer in its own form.
 */
#pragma once

#include "mcp/line.h"
#include "mcp/session.h"

struct mcp_server {
    struct mcp_session session;
    struct mcp_line line;
    struct buf out;
};

/* Takes over `hutch`. The policy must outlast the server. */
void mcp_server_init(struct mcp_server *server, const struct mcp_policy *policy,
                     struct hutch *hutch);
void mcp_server_fini(struct mcp_server *server);

void mcp_server_feed(struct mcp_server *server, const void *data, size_t size);
