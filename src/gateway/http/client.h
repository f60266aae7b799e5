/* One client's connection. For server.c. */
#pragma once

#include "gateway/http/server.h"

/* Takes the socket, and serves it until it ends. */
void client_welcome(struct server *server, int fd);

/* Ends the first in one of the server's lists, with its exchange. */
void client_dismiss_first(struct list *clients);
