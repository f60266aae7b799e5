/* A flow's connections to servers: which exchange goes over which, and when to dial another. */
#pragma once

#include "gate/http/session.h"

/* Gives each waiting exchange a server that has room, or sees that one is being dialled. */
void servers_dispatch(struct session *session);

/* Ends the connections and dials that the present rules refuse. No exchange may be using them. */
void servers_review(struct session *session);

/* Ends them all, on the same condition. */
void servers_close(struct session *session);

/* The two kinds. */
struct side *server_h1_new(struct session *session, struct conn *conn);
struct side *server_h2_new(struct session *session, struct conn *conn);
