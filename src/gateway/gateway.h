/*
 * The gateway as a whole: it finds each request's route, and who is asking.
 *
 * It keeps no table of sandboxes and makes no decision about them. It picks a tenant, and the
 * daemon does the rest.
 */
#pragma once

#include "gateway/http/server.h"
#include "gateway/token.h"

struct gateway {
    /* The owner's to set, with the settings of `server`. */
    const char *socket; /* may be NULL */
    const char *domain; /* below which guests' ports have their names */
    struct server server;
    struct accounts accounts;
    struct tokens tokens;
};

/* For `server.on_request`. */
void gateway_serve(struct server *server, struct exchange *exchange);

/* Cuts off the tenants that no longer have a key. */
void gateway_enforce_keys(struct gateway *gateway);

/* Ends every request and connection, and leaves the sandboxes as they are. */
void gateway_close(struct gateway *gateway);
