/* Making a connection, putting TLS on it, and relaying it. */
#pragma once

#include "base/buf.h"
#include "gate/conn.h"

#include <openssl/ssl.h>

/* Both take the socket. `flow` is the daemon's number for it. */
struct conn *conn_from_guest(int fd);
struct conn *conn_from_daemon(int fd, uint32_t flow);

/*
 * Looks ahead, before there is TLS: adds what has arrived to `conn_peeked()`, up to a total of
 * `limit`, which must leave room. The result is as read(2)'s. conn_read() and TLS get those bytes
 * all the same, but `on_ready` does not run for them again until there is a new owner.
 */
ssize_t conn_peek(struct conn *conn, size_t limit);
const struct buf *conn_peeked(const struct conn *conn);

/* Takes `ssl`, which knows its role. */
void conn_start_tls(struct conn *conn, SSL *ssl);

/* Fails with EAGAIN until there is more to read. After EPROTO, OpenSSL's queue has the cause. */
int conn_handshake(struct conn *conn);

/* Whether conn_write() would take CONN_WRITE_MAX, or else fail for good. */
bool conn_has_room(const struct conn *conn);

/* A read and a write in one, without a copy. `to` must have room. The result is the read's. */
bool conn_can_splice(const struct conn *from, const struct conn *to);
ssize_t conn_splice(struct conn *from, struct conn *to);
