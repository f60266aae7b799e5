#include "rpc/channel.h"

#include <sys/socket.h>

#define READ_SIZE (16 * KiB)
#define FDS_PER_MESSAGE 16

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(FDS_PER_MESSAGE * sizeof(int))];
};

static int dequeue(struct buf *fds)
{
    int fd = -1;

    if (fds->size > 0) {
        memcpy(&fd, fds->data, sizeof fd);
        buf_consume(fds, sizeof fd);
    }
    return fd;
}

static void discard(struct buf *fds, size_t count)
{
    while (fds->size > 0 && count-- > 0)
        close(dequeue(fds));
}

static ssize_t receive(struct channel *channel)
{
    struct buf *in = &channel->peer.in;
    uint8_t block[READ_SIZE];
    union control control;
    struct msghdr message = {
        .msg_iov = &(struct iovec){block, sizeof block},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = channel->takes_fds ? sizeof control : 0,
    };
    ssize_t size = recvmsg(channel->fd, &message, MSG_CMSG_CLOEXEC);
    struct cmsghdr *header = size > 0 ? CMSG_FIRSTHDR(&message) : NULL;

    if (header)
        buf_append(&channel->fds_in, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    /* With one missing, every later frame would get another's. */
    if (size > 0 && message.msg_flags & MSG_CTRUNC) {
        errno = EMFILE;
        return -1;
    }
    if (size > 0) {
        buf_append(in, block, (size_t)size);
        explicit_bzero(block, (size_t)size);
    }
    return size;
}

/* Descriptors go first, each batch on a single byte, so none can arrive after its frame. */
static ssize_t send_fds(struct channel *channel)
{
    struct buf *out = &channel->peer.out;
    size_t size = MIN(channel->fds_out.size, FDS_PER_MESSAGE * sizeof(int));
    bool last = size == channel->fds_out.size;
    union control control = {.space = {0}};
    struct msghdr message = {
        .msg_iov = &(struct iovec){out->data, last ? out->size : 1},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = CMSG_SPACE(size),
    };
    ssize_t sent;

    control.header.cmsg_len = CMSG_LEN(size);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), channel->fds_out.data, size);
    sent = sendmsg(channel->fd, &message, MSG_NOSIGNAL);
    if (sent > 0) {
        buf_consume(out, (size_t)sent);
        discard(&channel->fds_out, size / sizeof(int));
    }
    return sent;
}

static void on_rested(struct ev_loop *loop, ev_timer *watcher, int events)
{
    ev_io_start(loop, &container_of(watcher, struct channel, respite)->readable);
}

static void charge(struct channel *channel, size_t size)
{
    double left;

    if (channel->bytes_in.per_s == 0)
        return;
    left = bucket_left(&channel->heard, channel->bytes_in, ev_now(channel->loop)) - (double)size;
    channel->heard.spent += (double)size;
    if (left >= 0)
        return;
    ev_io_stop(channel->loop, &channel->readable);
    ev_timer_set(&channel->respite, -left / channel->bytes_in.per_s, 0);
    ev_timer_start(channel->loop, &channel->respite);
}

/* Replies are paid for too, since a short request can have a long one. */
static int serve(struct channel *channel, size_t heard, struct error *err)
{
    struct rpc_peer *peer = &channel->peer;
    size_t unsent = peer->out.size;

    if (rpc_peer_dispatch(peer, err) < 0)
        return -1;
    if (rpc_peer_is_backed_up(peer))
        return error_set(err, HUTCH_ERR_PROTOCOL, "it is not reading");
    charge(channel, heard + peer->out.size - unsent);
    return 0;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct channel *channel = container_of(watcher, struct channel, readable);
    ssize_t size = receive(channel);
    struct error err;

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (size < 0)
        (void)error_sys(&err, "cannot read from it");
    else if (size == 0)
        (void)error_set(&err, HUTCH_ERR_UNAVAILABLE, "it has hung up");
    else if (serve(channel, (size_t)size, &err) == 0)
        return;
    channel->on_lost(channel, &err);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct channel *channel = container_of(watcher, struct channel, writable);
    struct buf *out = &channel->peer.out;
    ssize_t sent = 0;
    struct error err;

    while (out->size > 0 && sent >= 0)
        sent = channel->fds_out.size > 0 ? send_fds(channel) : buf_write(out, channel->fd);
    (out->size > 0 ? ev_io_start : ev_io_stop)(loop, watcher);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        (void)error_sys(&err, "cannot write to it");
        channel->on_lost(channel, &err);
    }
}

static void on_output(struct rpc_peer *peer)
{
    struct channel *channel = container_of(peer, struct channel, peer);

    if (!ev_is_active(&channel->writable))
        ev_feed_event(channel->loop, &channel->writable, EV_WRITE);
}

void channel_open(struct channel *channel, struct ev_loop *loop, int fd,
                  const struct rpc_service *service)
{
    *channel = (struct channel){.loop = loop, .fd = fd};
    rpc_peer_init(&channel->peer, service, on_output);
    channel->peer.in.wipes = channel->peer.out.wipes = true; /* secrets travel this way */
    ev_io_init(&channel->readable, on_readable, fd, EV_READ);
    ev_io_init(&channel->writable, on_writable, fd, EV_WRITE);
    ev_init(&channel->respite, on_rested);
    ev_io_start(loop, &channel->readable);
}

int channel_pair(struct channel *channel, struct ev_loop *loop, const struct rpc_service *service,
                 struct error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, "cannot make a pair of sockets");
    channel_open(channel, loop, ends[0], service);
    return ends[1];
}

void channel_close(struct channel *channel, const struct error *why)
{
    rpc_peer_close(&channel->peer, why);
    ev_io_stop(channel->loop, &channel->readable);
    ev_io_stop(channel->loop, &channel->writable);
    ev_timer_stop(channel->loop, &channel->respite);
    fd_close(&channel->fd);
    discard(&channel->fds_in, SIZE_MAX);
    discard(&channel->fds_out, SIZE_MAX);
    buf_fini(&channel->fds_in);
    buf_fini(&channel->fds_out);
}

void channel_give_fd(struct channel *channel, int fd)
{
    buf_append(&channel->fds_out, &fd, sizeof fd);
}

int channel_take_fd(struct channel *channel)
{
    return dequeue(&channel->fds_in);
}
