/* The operator's HTTP proxy, through which connections are then tunnelled. */
#pragma once

#include "base/buf.h"
#include "policy/address.h"

struct proxy {
    struct address address;
    uint16_t port;       /* 0 if there is no proxy */
    char *authorization; /* a whole header line, or NULL */
};

/* `text` is http://[USER:PASSWORD@]HOST[:PORT], or NULL. It looks the host up, and blocks. */
int proxy_init(struct proxy *proxy, const char *text, struct error *err);
void proxy_fini(struct proxy *proxy);

/* Whether proxy_init() would take the text, but for looking the host up. */
int proxy_check(const char *text, struct error *err);

/* Asks for an address, never a name, so that the proxy cannot resolve it to something else. */
int proxy_ask(const struct proxy *proxy, int fd, const struct address *address, uint16_t port,
              struct error *err);

/*
 * Reads more of the reply into `head`, and no byte beyond it. Returns 1 when the tunnel is open, 0
 * if more must come, or -1.
 */
int proxy_hear(int fd, struct buf *head, struct error *err);
