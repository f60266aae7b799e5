/*
 * What the kernel does not take of a write stays in `out` and is sent in the background; until it
 * has gone, the connection is not writable. An idle connection holds no buffer.
 *
 * A socket is set to reset when it is closed, until a close in good order says otherwise. So even a
 * gate that is killed cannot make half a download look whole.
 */
#include "gate/conn_internal.h"

#include "base/mem.h"

#include <fcntl.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <sys/socket.h>

#define SPLICE_MIN (16 * KiB) /* for a full socket: what is left over makes the reader wait */
#define SPLICE_MAX (1 * MiB)
#define LINGER_S 60

/* Those that their owners have closed, oldest first. */
static struct list lingering = LIST_INITIALIZER(lingering);
static size_t lingering_count;

static bool is_guest(const struct conn *conn)
{
    return conn->meter.direction == FROM_GUEST;
}

/* Stopping and starting a watcher costs no system call unless the loop polls in between. */
static void watch(struct conn *conn)
{
    bool reads = conn->want_read && !ev_is_active(&conn->pause);
    bool ready = (conn->want_read && conn->has_input) || (conn->want_write && conn_has_room(conn));

    (reads ? ev_io_start : ev_io_stop)(gate.loop, &conn->readable);
    (conn->out.size > 0 ? ev_io_start : ev_io_stop)(gate.loop, &conn->writable);
    (ready ? ev_idle_start : ev_idle_stop)(gate.loop, &conn->ready);
}

/* Without `data`, the bytes go into the gate's pipe. */
static ssize_t receive(struct conn *conn, void *data, size_t size)
{
    double wait_s = 0;
    ssize_t got;

    if (ev_is_active(&conn->pause))
        return fail(EAGAIN);
    size = meter_allow(&conn->meter, size, &wait_s);
    if (size == 0) {
        ev_timer_set(&conn->pause, wait_s, 0);
        ev_timer_start(gate.loop, &conn->pause);
        return fail(EAGAIN);
    }

    got = data ? recv(conn->fd, data, size, 0)
               : splice(conn->fd, NULL, gate.pipe[1], NULL, size, SPLICE_F_NONBLOCK);
    if (got > 0)
        meter_charge(conn->meter.direction, (size_t)got);
    conn->saw_fin = got == 0;
    /* The kernel tells of a reset once, and a write may have been first to hear. */
    return got == 0 && conn->write_error == ECONNRESET ? fail(ECONNRESET) : got;
}

ssize_t conn_read_raw(struct conn *conn, void *data, size_t size)
{
    if (conn->peeked.size == 0)
        return receive(conn, data, size);
    size = MIN(size, conn->peeked.size);
    memcpy(data, conn->peeked.data, size);
    buf_consume(&conn->peeked, size);
    if (conn->peeked.size == 0)
        buf_fini(&conn->peeked);
    return (ssize_t)size;
}

/* Returns how much is dealt with, which after an error is everything. */
static size_t transmit(struct conn *conn, const void *data, size_t size)
{
    ssize_t sent = conn->write_error ? (ssize_t)size : send(conn->fd, data, size, MSG_NOSIGNAL);

    if (sent >= 0)
        return (size_t)sent;
    if (errno == EAGAIN)
        return 0;
    conn->write_error = errno;
    return size;
}

static void flush(struct conn *conn)
{
    if (conn->out.size > 0)
        buf_consume(&conn->out, transmit(conn, conn->out.data, conn->out.size));
    if (conn->out.size > 0)
        return;
    buf_fini(&conn->out);
    if (conn->finishing && !conn->write_error) {
        shutdown(conn->fd, SHUT_WR);
        conn->write_error = EPIPE;
    }
}

bool conn_has_buffered(const struct conn *conn)
{
    return conn->peeked.size > 0 || (conn->ssl && SSL_has_pending(conn->ssl));
}

ssize_t conn_after_read(struct conn *conn, ssize_t result)
{
    int errnum = errno;
    bool starved = result < 0 && errnum == EAGAIN;

    conn->has_input = !starved && (result <= 0 || conn->read_error || conn_has_buffered(conn));
    if (!ev_is_active(&conn->writable))
        flush(conn);
    watch(conn);
    errno = errnum;
    return result;
}

ssize_t conn_read(struct conn *conn, void *data, size_t size)
{
    if (size == 0)
        return 0;
    return conn_after_read(conn, conn->ssl ? conn_read_tls(conn, data, size)
                                           : conn_read_raw(conn, data, size));
}

ssize_t conn_peek(struct conn *conn, size_t limit)
{
    uint8_t block[4 * KiB];
    ssize_t got = receive(conn, block, MIN(sizeof block, limit - conn->peeked.size));
    int errnum = errno;

    if (got > 0)
        buf_append(&conn->peeked, block, (size_t)got);
    conn->has_input = false;
    watch(conn);
    return got < 0 ? fail(errnum) : got;
}

const struct buf *conn_peeked(const struct conn *conn)
{
    return &conn->peeked;
}

bool conn_has_room(const struct conn *conn)
{
    return conn->out.size == 0;
}

ssize_t conn_write(struct conn *conn, const void *data, size_t size)
{
    if (conn->write_error || conn->finishing)
        return fail(conn->write_error ?: EPIPE);
    if (size == 0)
        return 0;
    if (!conn_has_room(conn))
        return fail(EAGAIN);

    size = MIN(size, CONN_WRITE_MAX);
    if (conn->ssl) {
        conn_write_tls(conn, data, size);
        flush(conn);
    } else {
        size_t sent = transmit(conn, data, size);

        buf_append(&conn->out, (const uint8_t *)data + sent, size - sent);
    }
    watch(conn);
    return conn->write_error ? fail(conn->write_error) : (ssize_t)size;
}

bool conn_can_splice(const struct conn *from, const struct conn *to)
{
    return !from->ssl && !to->ssl && from->peeked.size == 0 && !to->write_error;
}

/* About how much the kernel would take now. Too high a guess costs a copy, and no more. */
static size_t send_room(const struct conn *conn)
{
    uint32_t memory[SK_MEMINFO_VARS];

    if (getsockopt(conn->fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory}) < 0)
        return 0;
    return memory[SK_MEMINFO_SNDBUF] -
           MIN(memory[SK_MEMINFO_SNDBUF], memory[SK_MEMINFO_WMEM_QUEUED]);
}

/* What `to` does not take at once is copied out, so the pipe is empty between calls. */
ssize_t conn_splice(struct conn *from, struct conn *to)
{
    size_t room = send_room(to), limit = MAX(SPLICE_MIN, MIN(room, SPLICE_MAX));
    ssize_t got = conn_after_read(from, receive(from, NULL, limit)), sent;

    if (got <= 0)
        return got;
    sent = splice(gate.pipe[0], NULL, to->fd, NULL, (size_t)got, SPLICE_F_NONBLOCK);
    if (sent < 0 && errno != EAGAIN)
        to->write_error = errno;
    sent = MAX(sent, 0);
    /* Anything left behind would go to another flow. */
    if (sent < got && buf_read(&to->out, gate.pipe[0], (size_t)(got - sent)) != got - sent)
        abort();
    watch(to);
    return got;
}

void conn_finish(struct conn *conn)
{
    if (conn->ssl && !conn->finishing) {
        SSL_shutdown(conn->ssl);
        ERR_clear_error();
    }
    conn->finishing = true;
    flush(conn);
    watch(conn);
}

void conn_own(struct conn *conn, conn_ready_fn *on_ready, void *owner)
{
    conn->on_ready = on_ready;
    conn->owner = owner;
    conn->has_input |= conn_has_buffered(conn);
    conn_want(conn, false, false);
}

void conn_want(struct conn *conn, bool read, bool write)
{
    conn->want_read = read;
    conn->want_write = write;
    watch(conn);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct conn *conn = container_of(watcher, struct conn, readable);

    conn->on_ready(conn->owner);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct conn *conn = container_of(watcher, struct conn, writable);

    flush(conn);
    watch(conn);
    if (conn->want_write && conn_has_room(conn))
        conn->on_ready(conn->owner);
}

static void on_ready_anyway(struct ev_loop *loop, ev_idle *watcher, int events)
{
    struct conn *conn = container_of(watcher, struct conn, ready);

    conn->on_ready(conn->owner);
}

static void on_pause_over(struct ev_loop *loop, ev_timer *timer, int events)
{
    watch(container_of(timer, struct conn, pause));
}

static void on_lingered(struct ev_loop *loop, ev_timer *timer, int events);

static void reset_on_close(int fd, bool reset)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = reset},
               sizeof(struct linger));
}

static struct conn *conn_new(int fd, enum direction direction, uint32_t flow)
{
    struct conn *conn = mem_new(struct conn);

    *conn = (struct conn){.fd = fd, .flow = flow, .meter.direction = direction};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    reset_on_close(fd, true);
    ev_io_init(&conn->readable, on_readable, fd, EV_READ);
    ev_io_init(&conn->writable, on_writable, fd, EV_WRITE);
    ev_init(&conn->pause, on_pause_over);
    ev_timer_init(&conn->linger, on_lingered, LINGER_S, LINGER_S);
    /* Above all else, an idle watcher runs once in every turn of the loop, however busy. */
    ev_idle_init(&conn->ready, on_ready_anyway);
    ev_set_priority(&conn->ready, EV_MAXPRI);
    return conn;
}

struct conn *conn_from_guest(int fd)
{
    return conn_new(fd, FROM_GUEST, 0);
}

struct conn *conn_from_daemon(int fd, uint32_t flow)
{
    return conn_new(fd, TO_GUEST, flow);
}

static void conn_free(struct conn *conn, bool reset)
{
    ev_io_stop(gate.loop, &conn->readable);
    ev_io_stop(gate.loop, &conn->writable);
    ev_idle_stop(gate.loop, &conn->ready);
    ev_timer_stop(gate.loop, &conn->pause);
    ev_timer_stop(gate.loop, &conn->linger);
    lingering_count -= list_linked(&conn->node);
    list_remove(&conn->node);

    if (!reset)
        reset_on_close(conn->fd, false);
    if (is_guest(conn))
        close(conn->fd);
    else
        gate_hang_up(conn->fd, (struct inner_egress_hang_up_params){conn->flow, reset});

    meter_fini(&conn->meter);
    SSL_free(conn->ssl);
    buf_fini(&conn->peeked);
    buf_fini(&conn->out);
    free(conn);
}

void conn_abort(struct conn *conn)
{
    if (conn)
        conn_free(conn, true);
}

static void stop_lingering(struct conn *conn)
{
    conn_free(conn, conn->out.size > 0);
}

/* A guest that reads slowly is waited for: a reset would cut off what it was sent. */
static void on_lingered(struct ev_loop *loop, ev_timer *timer, int events)
{
    struct conn *conn = container_of(timer, struct conn, linger);

    if (!is_guest(conn) || conn->out.size == 0)
        stop_lingering(conn);
}

/*
 * Closing a socket that is still being sent to resets it, and a guest in the middle of an upload
 * would never see why it was refused. So what the guest sends is thrown away until it has finished.
 */
static void linger(void *owner)
{
    struct conn *conn = owner;
    uint8_t waste[16 * KiB];
    bool drains = is_guest(conn) && !conn->saw_fin;

    if (drains && receive(conn, waste, sizeof waste) < 0 && errno != EAGAIN) {
        conn_free(conn, true);
        return;
    }
    drains &= !conn->saw_fin;
    conn->has_input = false;
    if (drains || conn->out.size > 0)
        conn_want(conn, drains, conn->out.size > 0);
    else
        conn_free(conn, false);
}

void conn_close(struct conn *conn)
{
    if (!conn)
        return;
    conn_finish(conn);
    SSL_free(take_ptr(conn->ssl));
    buf_fini(&conn->peeked);

    if (lingering_count > gate.flows_max)
        stop_lingering(container_of(lingering.next, struct conn, node));
    list_append(&lingering, &conn->node);
    lingering_count++;
    ev_timer_start(gate.loop, &conn->linger);
    conn_own(conn, linger, conn);
    linger(conn);
}
