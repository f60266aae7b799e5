/*
 * The handle and its socket.
 *
 * The socket is in blocking mode, and whatever must not block says MSG_DONTWAIT. That makes a
 * blocking call two system calls, a send and a receive, with no poll between them.
 */
#include "clients/c/client.h"

#include "base/mem.h"
#include "base/paths.h"
#include "base/random.h"
#include "base/sock.h"
#include "base/units.h"
#include "rpc/encode.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>

struct hutch_error client_public_error(const struct error *err)
{
    return (struct hutch_error){err->code, err->message, rpc_code_is_retryable(err->code)};
}

int client_fail(struct hutch *hutch, const struct error *err)
{
    hutch->failure = *err;
    hutch->last_error = client_public_error(&hutch->failure);
    return -1;
}

const struct hutch_error *hutch_last_error(const struct hutch *hutch)
{
    return &hutch->last_error;
}

const char *hutch_code_name(enum hutch_code code)
{
    return rpc_enum_name(&rpc_enum_code, code);
}

int client_check_connected(const struct hutch *hutch, struct error *err)
{
    if (hutch->peer.closed)
        return error_set(err, hutch->lost.code, "%s", hutch->lost.message);
    if (hutch->fd < 0)
        return error_set(err, HUTCH_ERR_INVALID_STATE, "not connected; call hutch_connect() first");
    return 0;
}

int client_check_outside_callback(const struct hutch *hutch, struct error *err)
{
    if (hutch->in_callback)
        return error_set(err, HUTCH_ERR_INVALID_STATE,
                         "a callback may not block, dispatch or close; do that once it returns");
    return 0;
}

/* Output waits for the next dispatch, so that a burst of calls shares one system call. */
static void on_output(struct rpc_peer *peer)
{
}

struct hutch *hutch_new_for(uint32_t protocol)
{
    struct hutch *hutch = mem_new(struct hutch);

    rpc_peer_init(&hutch->peer, NULL, on_output);
    hutch->peer.params_protocol = protocol;
    list_init(&hutch->unclaimed);
    hutch->fd = -1;
    hutch->last_error = client_public_error(&hutch->failure);
    return hutch;
}

static int explain_refusal(struct error *err)
{
    if (err->errnum == EACCES || err->errnum == EPERM)
        return error_set(err, HUTCH_ERR_PERMISSION_DENIED,
                         "%s; the socket is closed to other users, so run as the daemon's user",
                         err->message);
    if (err->code == HUTCH_ERR_BUSY)
        return -1;
    return error_set(err, HUTCH_ERR_UNAVAILABLE,
                     "%s; start hutchd, or name its socket in HUTCH_SOCKET", err->message);
}

static int check_fresh(const struct hutch *hutch, struct error *err)
{
    if (hutch->fd >= 0 || hutch->peer.closed)
        return error_set(err, HUTCH_ERR_INVALID_STATE,
                         "this handle has had its connection; make another with hutch_new()");
    if (hutch->peer.params_protocol > HUTCH_PROTOCOL)
        return error_set(err, HUTCH_ERR_INCOMPATIBLE,
                         "this program was built for protocol %u, and libhutch knows only %d; "
                         "install a newer libhutch",
                         hutch->peer.params_protocol, HUTCH_PROTOCOL);
    return 0;
}

static int check_connection(int fd, struct error *err)
{
    struct sockaddr_storage peer = {0};
    int type;

    if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) < 0 ||
        peer.ss_family != AF_UNIX || type != SOCK_STREAM)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "descriptor %d is not an open connection to hutchd", fd);
    return 0;
}

/* An earlier holder may have died with calls under way. Random ids keep clear of its replies. */
static void inherit(struct hutch *hutch, int fd)
{
    random_fill(&hutch->peer.last_request, sizeof hutch->peer.last_request);
    random_fill(&hutch->peer.last_stream, sizeof hutch->peer.last_stream);
    hutch->peer.inherited = true;
    hutch->fd = fd;
}

int hutch_adopt(struct hutch *hutch, int fd)
{
    struct error err;

    if (check_fresh(hutch, &err) < 0 || check_connection(fd, &err) < 0)
        return client_fail(hutch, &err);
    inherit(hutch, fd);
    return 0;
}

/* The original stays open for the next handle, since the environment goes on naming it. */
static int borrow(struct hutch *hutch, const char *number, struct error *err)
{
    uint64_t original;
    int fd;

    if (units_count(number, 0, INT_MAX, &original, err) < 0)
        return error_wrap(err, "the socket fd:%s", number);
    if (check_connection((int)original, err) < 0)
        return -1;
    fd = fcntl((int)original, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (fd < 0)
        return error_sys(err, "cannot duplicate descriptor %s", number);
    inherit(hutch, fd);
    return 0;
}

static int dial(struct hutch *hutch, const char *path, struct error *err)
{
    const char *from_environment = secure_getenv("HUTCH_SOCKET");
    auto_close int fd = -1;

    if (check_fresh(hutch, err) < 0)
        return -1;
    if (!path)
        path = from_environment && *from_environment ? from_environment : DEFAULT_SOCKET;
    if (!*path)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the socket's path is empty");
    if (strncmp(path, "fd:", 3) == 0)
        return borrow(hutch, path + 3, err);
    fd = sock_connect(path, err);
    if (fd < 0)
        return explain_refusal(err);
    if (fcntl(fd, F_SETFL, 0) < 0)
        return error_sys(err, "cannot set up the connection to %s", path);
    hutch->fd = take_fd(&fd);
    return 0;
}

int hutch_connect(struct hutch *hutch, const char *path)
{
    struct error err;

    return dial(hutch, path, &err) < 0 ? client_fail(hutch, &err) : 0;
}

/* The descriptor stays open, because the user's event loop may still be watching it. */
static void hang_up(struct hutch *hutch, const struct error *why)
{
    if (hutch->peer.closed)
        return;
    hutch->lost = *why;
    hutch->in_callback = true;
    rpc_peer_close(&hutch->peer, &hutch->lost);
    hutch->in_callback = false;
}

static void lose(struct hutch *hutch, const struct error *why)
{
    shutdown(hutch->fd, SHUT_RDWR);
    hang_up(hutch, why);
}

int client_take_descriptor(struct hutch *hutch)
{
    int fd = -1;

    if (hutch->descriptors.size > 0) {
        memcpy(&fd, hutch->descriptors.data, sizeof fd);
        buf_consume(&hutch->descriptors, sizeof fd);
    }
    return fd;
}

int hutch_close(struct hutch *hutch)
{
    struct error err;

    if (!hutch)
        return 0;
    if (client_check_outside_callback(hutch, &err) < 0)
        return client_fail(hutch, &err);
    error_format(&err, HUTCH_ERR_CANCELLED, 0, "the connection was closed by its owner");
    hang_up(hutch, &err);
    streams_free(&hutch->unclaimed);
    while (hutch->descriptors.size > 0)
        fd_close(&(int){client_take_descriptor(hutch)});
    buf_fini(&hutch->descriptors);
    fd_close(&hutch->fd);
    free(hutch);
    return 0;
}

int hutch_fd(const struct hutch *hutch)
{
    return hutch->fd;
}

short hutch_events(const struct hutch *hutch)
{
    if (hutch->fd < 0 || hutch->peer.closed)
        return 0;
    return hutch->peer.out.size > 0 ? POLLIN | POLLOUT : POLLIN;
}

static void lose_socket(struct hutch *hutch, int errnum)
{
    struct error err;

    error_format(&err, HUTCH_ERR_UNAVAILABLE, errnum, "the connection to hutchd was lost");
    lose(hutch, &err);
}

/* Handles what one recv(2) gives. Returns false if there was nothing. */
static bool receive(struct hutch *hutch, int flags)
{
    struct error err;
    ssize_t size;
    int status;

    if (hutch->peer.closed)
        return false;
    size = sock_receive_with(hutch->fd, hutch->received, sizeof hutch->received, flags,
                             &hutch->descriptors);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (size <= 0) {
        lose_socket(hutch, size < 0 ? errno : 0);
        return true;
    }

    buf_append(&hutch->peer.in, hutch->received, (size_t)size);
    hutch->in_callback = true;
    status = rpc_peer_dispatch(&hutch->peer, &err);
    hutch->in_callback = false;
    if (status < 0)
        lose(hutch, &err);
    return true;
}

static void transmit(struct hutch *hutch)
{
    struct buf *out = &hutch->peer.out;
    ssize_t size;

    if (out->size == 0)
        return;
    size = send(hutch->fd, out->data, out->size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size >= 0) {
        buf_consume(out, (size_t)size);
        hutch->in_callback = true;
        rpc_peer_drained(&hutch->peer);
        hutch->in_callback = false;
    } else if (errno != EAGAIN && errno != EINTR) {
        int errnum = errno;

        /* The daemon's last replies, and its reason for hanging up, may still be unread. */
        while (receive(hutch, MSG_DONTWAIT))
            continue;
        lose_socket(hutch, errnum);
    }
}

int hutch_dispatch(struct hutch *hutch)
{
    struct error err;

    if (client_check_outside_callback(hutch, &err) < 0 || client_check_connected(hutch, &err) < 0)
        return client_fail(hutch, &err);
    receive(hutch, MSG_DONTWAIT);
    transmit(hutch);
    return hutch->peer.closed ? client_fail(hutch, &hutch->lost) : 0;
}

void client_advance(struct hutch *hutch)
{
    transmit(hutch);

    /* Some event loops make every descriptor non-blocking; then this too ends up in poll(). */
    if (receive(hutch, hutch->peer.out.size > 0 ? MSG_DONTWAIT : 0) || hutch->peer.closed)
        return;
    if (poll(&(struct pollfd){hutch->fd, hutch_events(hutch)}, 1, -1) < 0 && errno != EINTR)
        lose_socket(hutch, errno);
}
