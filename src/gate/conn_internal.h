/* What conn.c and conn_tls.c share. */
#pragma once

#include "gate/conn_setup.h"
#include "gate/gate.h"
#include "gate/meter.h"

struct conn {
    int fd;
    uint32_t flow;
    SSL *ssl;
    struct buf peeked, out;
    struct meter meter;

    conn_ready_fn *on_ready;
    void *owner;
    bool want_read, want_write;

    bool has_input; /* that epoll knows nothing of */
    bool saw_fin, finishing;
    int read_error, write_error;

    ev_io readable, writable;
    ev_idle ready;
    ev_timer pause, linger;
    struct list node;
};

static inline ssize_t fail(int errnum)
{
    errno = errnum;
    return -1;
}

/* As read(2), below TLS. */
ssize_t conn_read_raw(struct conn *conn, void *data, size_t size);

bool conn_has_buffered(const struct conn *conn);

/* Sends what a read has made OpenSSL say, and notes whether another is worth making. */
ssize_t conn_after_read(struct conn *conn, ssize_t result);

ssize_t conn_read_tls(struct conn *conn, uint8_t *data, size_t size);

/* Appends the records to `out`. */
void conn_write_tls(struct conn *conn, const void *data, size_t size);
