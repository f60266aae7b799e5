/* One connection to the daemon. */
#pragma once

#include "daemon/server.h"

/* Takes the descriptor. The client frees itself when the connection ends. */
void client_accept(struct server *server, int fd);

/* Tells the client why, in place of the answers that it is still owed, and closes. */
void client_dismiss(struct client *client, enum hutch_code code, const char *why);

/* Makes it a plain user of the tenant, for good. Fails if that has too many connections. */
int client_settle(struct client *client, const char *tenant, struct error *err);

void client_stop_reading(struct client *client);
