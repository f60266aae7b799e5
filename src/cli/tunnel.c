#include "cli/tunnel.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#define READ_SIZE (64 * KiB)
/* A client that has gone looks like one that has only finished sending, until it is probed. */
#define PROBE_AFTER_S 60

static void hang_up(struct tunnel *tunnel)
{
    static const struct linger reset = {.l_onoff = 1};

    if (tunnel->fd >= 0 && !tunnel->shut)
        setsockopt(tunnel->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    fd_close(&tunnel->fd);
    buf_fini(&tunnel->unwritten);
    hutch_cancel(tunnel->hutch, tunnel->call);
}

static void flush(struct tunnel *tunnel)
{
    struct buf *unwritten = &tunnel->unwritten;

    if (tunnel->fd < 0 || tunnel->shut)
        return;
    if (unwritten->size > 0 && buf_write(unwritten, tunnel->fd) < 0 && errno != EAGAIN) {
        hang_up(tunnel);
        return;
    }
    hutch_download_hold(tunnel->hutch, tunnel->output, unwritten->size > 0);
    tunnel->shut = tunnel->ended && unwritten->size == 0;
    if (tunnel->shut)
        shutdown(tunnel->fd, SHUT_WR);
}

static void on_data(void *arg, uint64_t offset, const void *data, size_t size)
{
    struct tunnel *tunnel = arg;

    if (tunnel->fd >= 0)
        buf_append(&tunnel->unwritten, data, size);
    flush(tunnel);
}

static void on_end(void *arg, uint32_t stream)
{
    struct tunnel *tunnel = arg;

    tunnel->ended = true;
    flush(tunnel);
}

static void keep_error(struct tunnel *tunnel, const struct hutch_error *error)
{
    error_format(&tunnel->err, error->code, 0, "%s", error->message);
}

static void on_reply(void *arg, const struct hutch_error *error, const struct hutch_empty *result)
{
    struct tunnel *tunnel = arg;

    tunnel->call = 0;
    if (error)
        keep_error(tunnel, error);
}

static void pass_on(struct tunnel *tunnel)
{
    static char block[READ_SIZE];
    size_t room = hutch_upload_room(tunnel->hutch, tunnel->input);
    ssize_t size;

    if (tunnel->fd < 0 || room == 0)
        return;
    size = read(tunnel->fd, block, MIN(room, sizeof block));
    if (size > 0)
        hutch_upload_write(tunnel->hutch, tunnel->input, block, (size_t)size);
    else if (size == 0)
        hutch_upload_end(tunnel->hutch, tunnel->input);
    else if (errno != EAGAIN)
        hang_up(tunnel);
}

void tunnel_open(struct tunnel *tunnel, struct hutch *hutch, int fd,
                 struct hutch_port_connect_params params)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){PROBE_AFTER_S}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));

    *tunnel = (struct tunnel){hutch, fd};
    params.input = tunnel->input = hutch_upload_open(hutch, NULL, NULL);
    params.output = tunnel->output = hutch_download_open(hutch, on_data, tunnel);
    hutch_download_on_end(hutch, tunnel->output, on_end);
    tunnel->call = hutch_port_connect_async(hutch, &params, on_reply, tunnel);
    if (!tunnel->call)
        keep_error(tunnel, hutch_last_error(hutch));
}

struct pollfd tunnel_interest(const struct tunnel *tunnel)
{
    short events = (short)((hutch_upload_room(tunnel->hutch, tunnel->input) > 0 ? POLLIN : 0) |
                           (tunnel->unwritten.size > 0 ? POLLOUT : 0));

    /* Once both sides have shut it down, poll() would report that without end. */
    return (struct pollfd){events || !tunnel->shut ? tunnel->fd : -1, events};
}

void tunnel_serve(struct tunnel *tunnel, short happened)
{
    if (happened & POLLOUT)
        flush(tunnel);
    if (happened & POLLIN)
        pass_on(tunnel);
    else if (happened & (POLLERR | POLLHUP))
        hang_up(tunnel);
}

bool tunnel_is_over(const struct tunnel *tunnel)
{
    return !tunnel->call && (tunnel->fd < 0 || tunnel->shut || !tunnel->ended);
}

void tunnel_close(struct tunnel *tunnel)
{
    hang_up(tunnel);
    tunnel->hutch = NULL;
}
