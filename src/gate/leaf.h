/* The gate's key, and the certificates that the daemon has signed for it. */
#pragma once

#include "base/error.h"
#include "base/list.h"

#include <openssl/ssl.h>

struct leaf_wait {
    /* Takes `ssl`, a server with the certificate. It is NULL if the daemon has refused. */
    void (*done)(struct leaf_wait *wait, SSL *ssl);
    struct list node; /* list_remove() cancels the wait */
};

/* Makes the key. */
int leaf_init(struct error *err);

/* `done` runs once: before this returns, unless the daemon has to be asked. */
void leaf_get(const char *name, uint16_t port, struct leaf_wait *wait);
