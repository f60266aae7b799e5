/* Connections to guests' ports that clients hold as descriptors. */
#pragma once

struct server;

/* Hangs up on them all. */
void ports_close(struct server *server);
