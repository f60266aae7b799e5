/* An HTTP/1.1 server on libev's default loop. It knows nothing of hutch or of E2B. */
#pragma once

#include "base/list.h"
#include "gateway/http/exchange.h"

#include <openssl/ssl.h>

struct server {
    /* The owner's to set. */
    void (*on_request)(struct server *server, struct exchange *exchange);
    SSL_CTX *identity; /* for TLS, or NULL */
    unsigned clients_max;
    double request_timeout_s; /* for a head, with its body unless that streams */
    double stall_timeout_s;   /* for a client that neither sends nor takes what it should */

    int fd;
    unsigned port;
    bool is_loopback;
    ev_io acceptable;
    ev_timer respite;
    unsigned client_count;
    struct list busy, idle; /* the clients that have a request under way, and the rest, the longest
                               silent first */
};

/* `text` is ADDRESS:PORT, with an IPv6 address in brackets. Port 0 picks a free one. */
int server_listen(struct server *server, const char *text, struct error *err);

/* Ends every exchange and connection. */
void server_close(struct server *server);
