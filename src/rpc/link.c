#include "rpc/link.h"

#include "base/random.h"
#include "rpc/packet.h"

#include <inttypes.h>

#define READ_SIZE (64 * KiB)
/* Traffic the other way carries acknowledgements for free. Without any, this much earns one. */
#define ACKNOWLEDGE_AFTER (64 * KiB)
/*
 * Bytes stay in `peer.out` until they are acknowledged, so this bounds the bulk that can be
 * ahead of a small frame: here, in the socket, in the VMM and in the virtio ring. It must be above
 * ACKNOWLEDGE_AFTER, or streams would wait for ever.
 */
#define IN_FLIGHT_MAX (2 * ACKNOWLEDGE_AFTER)
/* A serial port gives at most this much to one read, however much is waiting. */
#define PORT_BUFFER_SIZE (4 * KiB)
/* Well above what requests and streams may queue, so only a guest that lies can get here. */
#define UNACKNOWLEDGED_MAX (RPC_BACKLOG_MAX + 2 * RPC_FRAME_MAX)
#define RETRY_FIRST_S 0.005
#define RETRY_MAX_S 0.1

static bool is_host(const struct link *link)
{
    return !link->peer.service;
}

static void flush_soon(struct link *link)
{
    if (link->fd >= 0 && !ev_is_active(&link->writable))
        ev_feed_event(link->loop, &link->writable, EV_WRITE);
}

static void on_output(struct rpc_peer *peer)
{
    flush_soon(container_of(peer, struct link, peer));
}

static void init_peer(struct link *link, const struct rpc_service *service)
{
    rpc_peer_init(&link->peer, service, on_output);
    link->peer.bulk_max = IN_FLIGHT_MAX;
}

static void greet(struct link *link)
{
    struct greeting greeting = {
        .nonce = link->nonce,
        .epoch = link->epoch,
        .received = link->received,
        .version = link->version,
    };

    memcpy(greeting.magic, is_host(link) ? PACKET_HELLO : PACKET_WELCOME, PACKET_MAGIC_SIZE);
    greeting_write(&link->wire_out, &greeting);
    link->received_told = link->received;
    flush_soon(link);
}

static void close_connection(struct link *link)
{
    ev_io_stop(link->loop, &link->readable);
    ev_io_stop(link->loop, &link->writable);
    fd_close(&link->fd);
}

static void retry_after(struct link *link, double delay_s)
{
    link->retry.repeat = delay_s;
    ev_timer_again(link->loop, &link->retry);
}

void link_disconnect(struct link *link)
{
    close_connection(link);
    ev_timer_stop(link->loop, &link->retry);
    buf_fini(&link->wire_in);
    buf_fini(&link->wire_out);
    link->up = link->dialling = false;
}

/* A guest keeps its place, since a serial port may report a hangup after the next hello. */
static void hang_up(struct link *link)
{
    bool was_up = link->up;

    if (is_host(link)) {
        link_disconnect(link);
        link->dialling = true;
        retry_after(link, was_up ? RETRY_FIRST_S : link->retry.repeat);
        return;
    }
    close_connection(link);
    if (link->hooks->on_hangup)
        link->hooks->on_hangup(link);
}

/* Moves the next piece of the peer's output, or a bare acknowledgement, into `wire_out`. */
static bool next_packet(struct link *link)
{
    size_t done = link->sent - link->acknowledged;
    struct packet packet = {
        .received = link->received,
        .size = MIN(link->peer.out.size - done, PACKET_PAYLOAD_MAX),
    };

    if (packet.size > 0) {
        const uint8_t *mimic;

        packet.payload = link->peer.out.data + done;
        mimic = is_host(link) ? memmem(packet.payload, packet.size, PACKET_HELLO, PACKET_MAGIC_SIZE)
                              : NULL;
        if (mimic)
            packet.size = (size_t)(mimic - packet.payload) + 1;
    } else if (link->received - link->received_told < ACKNOWLEDGE_AFTER) {
        return false;
    }
    link->sent += packet_write(&link->wire_out, &packet);
    link->received_told = link->received;
    return true;
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct link *link = container_of(watcher, struct link, writable);

    while (link->wire_out.size > 0 || (link->up && next_packet(link))) {
        if (buf_write(&link->wire_out, link->fd) > 0)
            continue;
        if (errno == EAGAIN || errno == EINTR)
            ev_io_start(loop, watcher);
        else
            hang_up(link);
        return;
    }
    ev_io_stop(loop, watcher);
}

static int acknowledge(struct link *link, uint64_t count, struct error *err)
{
    if (count < link->acknowledged || count > link->sent)
        return error_set(err, HUTCH_ERR_PROTOCOL,
                         "byte %" PRIu64 " was acknowledged, outside %" PRIu64 " to %" PRIu64,
                         count, link->acknowledged, link->sent);
    buf_consume(&link->peer.out, count - link->acknowledged);
    link->acknowledged = link->peer.out_start = count;
    return 0;
}

/* Goes on from what a greeting says has arrived. */
static int resume(struct link *link, const struct greeting *greeting, struct error *err)
{
    if (acknowledge(link, greeting->received, err) < 0)
        return -1;
    link->sent = link->acknowledged;
    link->up = true;
    flush_soon(link);
    return 0;
}

static void begin_epoch(struct link *link, uint64_t epoch)
{
    const struct rpc_service *service = link->peer.service;
    struct error why;

    (void)error_set(&why, HUTCH_ERR_UNAVAILABLE, "the link began a new epoch");
    rpc_peer_close(&link->peer, &why);
    init_peer(link, service);
    link->epoch = epoch;
    link->received = link->acknowledged = link->sent = 0;
}

static int find_hello(struct link *link, struct error *err)
{
    const struct buf *in = &link->wire_in;
    struct greeting hello;

    if (in->size < sizeof hello ||
        !greeting_read(in->data + in->size - sizeof hello, PACKET_HELLO, &hello) ||
        hello.nonce == link->nonce)
        return 0;

    buf_fini(&link->wire_in);
    buf_fini(&link->wire_out);
    if (hello.epoch != link->epoch)
        begin_epoch(link, hello.epoch);
    link->nonce = hello.nonce;
    link->version = (uint32_t)MIN(hello.version, LINK_VERSION);
    greet(link);
    return resume(link, &hello, err);
}

static int find_welcome(struct link *link, struct error *err)
{
    struct buf *in = &link->wire_in;
    struct greeting welcome;

    for (size_t at = 0; !link->up && at + sizeof welcome <= in->size; at++) {
        if (!greeting_read(in->data + at, PACKET_WELCOME, &welcome) || welcome.nonce != link->nonce)
            continue;
        if (welcome.version < 1 || welcome.version > LINK_VERSION)
            return error_set(err, HUTCH_ERR_PROTOCOL, "link version %" PRIu64 " is not supported",
                             welcome.version);
        if (resume(link, &welcome, err) < 0)
            return -1;
        link->version = (uint32_t)welcome.version;
        buf_consume(in, at + sizeof welcome);
        ev_timer_stop(link->loop, &link->retry);
        if (link->hooks->on_up)
            link->hooks->on_up(link);
    }
    return 0;
}

/* Returns 1 if it took something from the front of `wire_in`, 0 if it needs more, or -1. */
static int take_packet(struct link *link, struct error *err)
{
    struct buf *in = &link->wire_in;
    struct packet packet;
    ssize_t size = packet_read(in, &packet);

    if (size == 0)
        return 0;
    if (size < 0 && is_host(link))
        return error_set(err, HUTCH_ERR_PROTOCOL, "the bytes on the link are not a packet");
    if (size < 0) {
        struct greeting hello;

        if (in->size < sizeof hello)
            return 0;
        /* The host repeats its hello until it is welcomed. Anything else is a torn packet. */
        link->up = greeting_read(in->data, PACKET_HELLO, &hello) && hello.nonce == link->nonce;
        if (link->up)
            buf_consume(in, sizeof hello);
        return 1;
    }

    if (acknowledge(link, packet.received, err) < 0)
        return -1;
    buf_append(&link->peer.in, packet.payload, packet.size);
    link->received += packet.size;
    buf_consume(in, (size_t)size);
    return 1;
}

static int receive(struct link *link, struct error *err)
{
    int took = 1;

    if ((is_host(link) ? find_welcome : find_hello)(link, err) < 0)
        return -1;
    while (link->up && took > 0)
        took = take_packet(link, err);
    if (!link->up)
        buf_keep_last(&link->wire_in, sizeof(struct greeting));
    if (took < 0 || rpc_peer_dispatch(&link->peer, err) < 0)
        return -1;
    if (is_host(link) && link->peer.out.size > UNACKNOWLEDGED_MAX)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the guest talks on, but acknowledges nothing");

    rpc_peer_drained(&link->peer);
    flush_soon(link);
    return 0;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct link *link = container_of(watcher, struct link, readable);
    static uint8_t block[READ_SIZE];
    ssize_t size = read(link->fd, block, sizeof block);
    struct error err;

    if (size <= 0) {
        if (size == 0 || (errno != EAGAIN && errno != EINTR))
            hang_up(link);
        return;
    }
    for (ssize_t last = size; last == PORT_BUFFER_SIZE && size < (ssize_t)sizeof block;) {
        last = read(link->fd, block + size, sizeof block - (size_t)size);
        size += MAX(last, 0);
    }
    buf_append(&link->wire_in, block, (size_t)size);
    if (receive(link, &err) == 0)
        return;

    link_disconnect(link);
    if (link->hooks->on_fault)
        link->hooks->on_fault(link, &err);
    if (!is_host(link)) {
        begin_epoch(link, 0);
        hang_up(link);
    }
}

void link_attach(struct link *link, int fd)
{
    close_connection(link);
    link->fd = fd;
    ev_io_set(&link->readable, fd, EV_READ);
    ev_io_set(&link->writable, fd, EV_WRITE);
    ev_io_start(link->loop, &link->readable);
    flush_soon(link);
}

/* Dials if need be, and says hello: a guest that is not listening yet drops what it is sent. */
static void on_retry(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct link *link = container_of(watcher, struct link, retry);

    retry_after(link, MIN(watcher->repeat * 2, RETRY_MAX_S));
    if (link->fd < 0) {
        int fd = link->hooks->dial(link);

        if (fd < 0)
            return;
        link_attach(link, fd);
        random_fill(&link->nonce, sizeof link->nonce);
        link->version = LINK_VERSION;
    }
    if (link->wire_out.size == 0)
        greet(link);
}

void link_connect(struct link *link)
{
    if (link->dialling || link->peer.closed)
        return;
    link->dialling = true;
    link->retry.repeat = RETRY_FIRST_S;
    ev_feed_event(link->loop, &link->retry, EV_TIMER);
}

void link_init(struct link *link, struct ev_loop *loop, const struct link_hooks *hooks,
               const struct rpc_service *service)
{
    *link = (struct link){.loop = loop, .hooks = hooks, .fd = -1};
    init_peer(link, service);
    ev_init(&link->readable, on_readable);
    ev_init(&link->writable, on_writable);
    ev_init(&link->retry, on_retry);
    if (is_host(link))
        random_fill(&link->epoch, sizeof link->epoch);
}

void link_fini(struct link *link, const struct error *why)
{
    link_disconnect(link);
    rpc_peer_close(&link->peer, why);
}
