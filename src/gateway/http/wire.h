/* A client's socket, with or without TLS. It never blocks. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <openssl/ssl.h>

struct wire {
    int fd;
    SSL *tls;
    bool read_wants_write; /* in a handshake: read again when the socket is writable */
};

/* Loads PEM files: a certificate with its chain, and its key. Returns NULL on failure. */
SSL_CTX *wire_load_identity(const char *certificate, const char *key, struct error *err);

/* Takes the socket. Without an identity there is no TLS. */
void wire_init(struct wire *wire, int fd, SSL_CTX *identity);

/* As buf_read() and buf_write(). A read leaves nothing behind that the socket does not signal. */
ssize_t wire_read(struct wire *wire, struct buf *in);
ssize_t wire_write(struct wire *wire, struct buf *out);

/* Says that nothing more will be written. */
void wire_finish(struct wire *wire);
void wire_close(struct wire *wire, bool reset);
