#include "rpc/bridge.h"

#include <errno.h>
#include <sys/socket.h>

#define READ_SIZE (32 * KiB)

static void note_traffic(struct bridge *bridge, bool awaited)
{
    if (bridge->on_traffic)
        bridge->on_traffic(bridge, awaited);
}

/* The peer waits to write to a socket that has failed, and may not read until it has. */
static bool is_jammed(const struct bridge *bridge)
{
    return bridge->errnum && bridge->in.credit == 0 && bridge->out.credit == 0;
}

static void finish_if_done(struct bridge *bridge)
{
    if (bridge->shut && (bridge->exhausted || is_jammed(bridge)))
        bridge->on_done(bridge, bridge->errnum);
}

/* To the socket. */

static void write_soon(struct bridge *bridge)
{
    if (bridge->loop && !bridge->shut && !ev_is_active(&bridge->writable))
        ev_feed_event(bridge->loop, &bridge->writable, EV_WRITE);
}

static void on_data(struct rpc_stream *in, uint64_t offset, const void *data, size_t size)
{
    struct bridge *bridge = container_of(in, struct bridge, in);

    if (bridge->shut) {
        finish_if_done(bridge);
        return;
    }
    bridge->bytes_in += size;
    buf_append(&bridge->unwritten, data, size);
    note_traffic(bridge, false);
    write_soon(bridge);
}

static void on_end(struct rpc_stream *in)
{
    write_soon(container_of(in, struct bridge, in));
}

static void grant(struct bridge *bridge)
{
    bool starved = bridge->in.credit == 0;

    rpc_stream_allow(&bridge->in, RPC_STREAM_WINDOW - bridge->unwritten.size);
    if (starved && bridge->in.credit > 0)
        note_traffic(bridge, true);
}

/* A socket that takes no more may still have a last answer to be read. */
static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct bridge *bridge = container_of(watcher, struct bridge, writable);
    struct buf *unwritten = &bridge->unwritten;

    if (unwritten->size > 0 && buf_write(unwritten, bridge->fd) < 0 && errno != EAGAIN) {
        bridge->errnum = bridge->errnum ?: errno;
        buf_fini(unwritten);
    }
    (unwritten->size > 0 ? ev_io_start : ev_io_stop)(loop, watcher);
    if (bridge->errnum || (bridge->in.ended && unwritten->size == 0)) {
        shutdown(bridge->fd, SHUT_WR);
        bridge->shut = true;
        finish_if_done(bridge);
    } else {
        grant(bridge);
    }
}

/* From the socket. */

static void on_room(struct rpc_stream *out)
{
    struct bridge *bridge = container_of(out, struct bridge, out);

    if (bridge->loop && !bridge->exhausted)
        ev_io_start(bridge->loop, &bridge->readable);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct bridge *bridge = container_of(watcher, struct bridge, readable);
    static uint8_t block[READ_SIZE];
    size_t room = rpc_stream_room(&bridge->out);
    ssize_t size;

    if (room == 0) {
        ev_io_stop(loop, watcher);
        note_traffic(bridge, true);
        finish_if_done(bridge);
        return;
    }
    size = read(bridge->fd, block, MIN(room, sizeof block));
    if (size > 0) {
        bridge->bytes_out += (size_t)size;
        rpc_stream_write(&bridge->out, bridge->out.offset, block, (size_t)size);
        note_traffic(bridge, true);
    } else if (size < 0) {
        if (errno != EAGAIN)
            bridge->on_done(bridge, errno);
    } else if (bridge->errnum == ECONNRESET) {
        /* The kernel reports a reset once, and what follows only looks like an end. */
        bridge->on_done(bridge, ECONNRESET);
    } else {
        ev_io_stop(loop, watcher);
        bridge->exhausted = true;
        rpc_stream_end(&bridge->out);
        note_traffic(bridge, true);
        finish_if_done(bridge);
    }
}

int bridge_open(struct bridge *bridge, struct rpc_peer *peer, uint32_t in, uint32_t out,
                struct error *err)
{
    bridge->in = (struct rpc_stream){.on_data = on_data, .on_end = on_end, .contiguous = true};
    bridge->out = (struct rpc_stream){.on_room = on_room};
    return rpc_stream_open(&bridge->in, peer, in, err)
               ?: rpc_stream_open(&bridge->out, peer, out, err);
}

void bridge_start(struct bridge *bridge, struct ev_loop *loop, int fd)
{
    bridge->loop = loop;
    bridge->fd = fd;
    ev_io_init(&bridge->readable, on_readable, fd, EV_READ);
    ev_io_init(&bridge->writable, on_writable, fd, EV_WRITE);
    ev_io_start(loop, &bridge->readable);
    write_soon(bridge);
}

void bridge_drain(struct bridge *bridge)
{
    rpc_stream_close(&bridge->in);
    rpc_stream_close(&bridge->out);
    ev_io_stop(bridge->loop, &bridge->readable);
    shutdown(bridge->fd, SHUT_RD);
    bridge->exhausted = true;
    ev_feed_event(bridge->loop, &bridge->writable, EV_WRITE);
}

void bridge_close(struct bridge *bridge)
{
    static const struct linger reset = {.l_onoff = 1};

    rpc_stream_close(&bridge->in);
    rpc_stream_close(&bridge->out);
    buf_fini(&bridge->unwritten);
    if (!bridge->loop)
        return;
    if (!bridge->shut || !bridge->exhausted)
        setsockopt(bridge->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    ev_io_stop(bridge->loop, &bridge->readable);
    ev_io_stop(bridge->loop, &bridge->writable);
    close(bridge->fd);
    bridge->loop = NULL;
}
