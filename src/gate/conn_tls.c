/*
 * OpenSSL never sees the socket. Its reads are metered like any other, and it writes to `out`, so
 * that the records of one conn_write() leave in one system call and TLS never has to wait for room.
 */
#include "gate/conn_internal.h"

#include "base/mem.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>

#define RECORDS_OVERHEAD 512 /* enough for those of one write */

/* Only a peer that provokes alerts and never reads them gets this far. */
#define OUT_MAX (2 * CONN_WRITE_MAX)

static int bio_read(BIO *bio, char *data, int size)
{
    ssize_t got = conn_read_raw(BIO_get_data(bio), data, (size_t)size);

    BIO_clear_retry_flags(bio);
    if (got < 0 && errno == EAGAIN)
        BIO_set_retry_read(bio);
    return (int)got;
}

static int bio_write(BIO *bio, const char *data, int size)
{
    struct conn *conn = BIO_get_data(bio);

    if (conn->out.size > OUT_MAX)
        return -1;
    buf_append(&conn->out, data, (size_t)size);
    return size;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    const struct conn *conn = BIO_get_data(bio);

    if (command == BIO_CTRL_EOF)
        return conn->saw_fin && conn->write_error != ECONNRESET;
    return command == BIO_CTRL_FLUSH;
}

void conn_start_tls(struct conn *conn, SSL *ssl)
{
    static BIO_METHOD *method;
    BIO *bio;

    if (!method) {
        method = mem_check(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "conn"));
        BIO_meth_set_read(method, bio_read);
        BIO_meth_set_write(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    bio = mem_check(BIO_new(method));
    BIO_set_data(bio, conn);
    SSL_set_bio(ssl, bio, bio);
    conn->ssl = ssl;
}

int conn_handshake(struct conn *conn)
{
    int result;

    ERR_clear_error();
    result = SSL_do_handshake(conn->ssl);
    if (result == 1) {
        conn_after_read(conn, 1);
        /* No ticket follows to carry the ACK, and Nagle's algorithm would hold a request for it. */
        setsockopt(conn->fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
        return 0;
    }
    switch (SSL_get_error(conn->ssl, result)) {
    case SSL_ERROR_WANT_READ:
        return (int)conn_after_read(conn, fail(EAGAIN));
    case SSL_ERROR_SSL:
        return (int)conn_after_read(conn, fail(EPROTO));
    default:
        return (int)conn_after_read(conn, fail(ECONNRESET));
    }
}

/* Goes on for as long as records are at hand. */
ssize_t conn_read_tls(struct conn *conn, uint8_t *data, size_t size)
{
    int status = SSL_ERROR_NONE;
    size_t filled = 0, got;

    while (!conn->read_error && status == SSL_ERROR_NONE && filled < size &&
           (filled == 0 || conn_has_buffered(conn))) {
        if (SSL_read_ex(conn->ssl, data + filled, size - filled, &got))
            filled += got;
        else
            status = SSL_get_error(conn->ssl, 0);
    }
    if (status == SSL_ERROR_ZERO_RETURN) {
        conn->read_error = ESHUTDOWN;
    } else if (status != SSL_ERROR_NONE && status != SSL_ERROR_WANT_READ) {
        conn->read_error = ECONNRESET;
        ERR_clear_error();
    }
    if (filled > 0 || conn->read_error == ESHUTDOWN)
        return (ssize_t)filled;
    return fail(conn->read_error ?: EAGAIN);
}

void conn_write_tls(struct conn *conn, const void *data, size_t size)
{
    buf_reserve(&conn->out, size + RECORDS_OVERHEAD);
    if (SSL_write(conn->ssl, data, (int)size) <= 0) {
        conn->write_error = conn->write_error ?: ECONNRESET;
        ERR_clear_error();
    }
}

bool conn_is_h2(const struct conn *conn)
{
    const unsigned char *protocol = NULL;
    unsigned size = 0;

    if (conn->ssl)
        SSL_get0_alpn_selected(conn->ssl, &protocol, &size);
    return size == 2 && memcmp(protocol, "h2", 2) == 0;
}
