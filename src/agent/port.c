/* port.connect: dials each address in turn, and then bridges the socket to the call's streams. */
#include "agent/routes.h"

#include "agent/sandbox.h"
#include "base/guest.h"
#include "base/mem.h"
#include "rpc/bridge.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

/* They leave most of the link's calls, and half of its streams, to everything else. */
#define CONNECTIONS_MAX 256

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct connection {
    struct rpc_call *call;
    uint16_t port;
    union address addresses[3];
    size_t address_count, tried;
    int fd; /* while it is being dialled */
    ev_io dialled;
    struct rpc_stream connected;
    struct bridge bridge;
};

static unsigned connection_count;

static void finish(struct connection *connection, const struct error *err)
{
    ev_io_stop(EV_DEFAULT, &connection->dialled);
    fd_close(&connection->fd);
    rpc_stream_close(&connection->connected);
    bridge_close(&connection->bridge);
    if (err)
        rpc_fail(connection->call, err);
    else
        rpc_reply(connection->call, NULL);
    connection_count--;
    free(connection);
}

static void on_cancel(struct rpc_call *call)
{
    struct error err;

    (void)error_set(&err, HUTCH_ERR_CANCELLED, "the connection was cancelled");
    finish(call->arg, &err);
}

static void on_done(struct bridge *bridge, int errnum)
{
    struct connection *connection = container_of(bridge, struct connection, bridge);
    struct error err;

    error_format(&err, HUTCH_ERR_CONNECTION_RESET, errnum, "the connection to port %u broke",
                 connection->port);
    finish(connection, errnum ? &err : NULL);
}

/* Dialling. */

static union address ipv4(uint32_t address, uint16_t port)
{
    return (union address){.v4 = {AF_INET, htons(port), {htonl(address)}}};
}

static int choose_addresses(struct connection *connection, const char *text, struct error *err)
{
    union address *addresses = connection->addresses;

    addresses[0] = ipv4(INADDR_LOOPBACK, connection->port);
    addresses[1].v6 = (struct sockaddr_in6){AF_INET6, htons(connection->port), 0, in6addr_loopback};
    addresses[2] = ipv4(GUEST_ADDRESS, connection->port);
    connection->address_count = text ? 1 : ARRAY_SIZE(connection->addresses);

    if (!text || inet_pton(AF_INET, text, &addresses[0].v4.sin_addr) == 1)
        return 0;
    addresses[0] = addresses[1];
    if (inet_pton(AF_INET6, text, &addresses[0].v6.sin6_addr) == 1)
        return 0;
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' is not an IP address", text);
}

static bool is_refusal(int errnum)
{
    return errnum == ECONNREFUSED || errnum == EADDRNOTAVAIL || errnum == EAFNOSUPPORT ||
           errnum == ENETUNREACH || errnum == EHOSTUNREACH;
}

/* `errnum` is what became of the address before. */
static void dial_next(struct connection *connection, int errnum)
{
    struct error err;

    while (is_refusal(errnum) && connection->tried < connection->address_count) {
        const union address *address = &connection->addresses[connection->tried++];
        int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

        if (fd >= 0 && (connect(fd, &address->any, sizeof *address) == 0 || errno == EINPROGRESS)) {
            connection->fd = fd;
            ev_io_set(&connection->dialled, fd, EV_WRITE);
            ev_io_start(EV_DEFAULT, &connection->dialled);
            return;
        }
        errnum = errno;
        fd_close(&fd);
    }
    error_format(&err,
                 is_refusal(errnum)    ? HUTCH_ERR_CONNECTION_REFUSED
                 : errnum == ETIMEDOUT ? HUTCH_ERR_TIMEOUT
                                       : error_sys_code(errnum),
                 errnum, "cannot connect to port %u of the guest", connection->port);
    finish(connection, &err);
}

/* Where nobody listens, the kernel may pick the very port that is dialled as the source. */
static bool reached_itself(int fd)
{
    union address near = {.v6 = {0}}, far = {.v6 = {0}};

    return getsockname(fd, &near.any, &(socklen_t){sizeof near}) == 0 &&
           getpeername(fd, &far.any, &(socklen_t){sizeof far}) == 0 &&
           memcmp(&near.v6, &far.v6, sizeof near.v6) == 0;
}

static void on_dialled(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct connection *connection = container_of(watcher, struct connection, dialled);
    auto_close int fd = take_fd(&connection->fd);
    int errnum = 0;

    ev_io_stop(loop, watcher);
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){sizeof errnum});
    /* A server that is quick to hang up has accepted all the same, and may have answered. */
    if (errnum == ECONNRESET || errnum == EPIPE) {
        connection->bridge.errnum = errnum;
    } else if (errnum || reached_itself(fd)) {
        dial_next(connection, errnum ?: ECONNREFUSED);
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    rpc_stream_end(&connection->connected);
    rpc_stream_close(&connection->connected);
    bridge_start(&connection->bridge, loop, take_fd(&fd));
}

static void ignore_room(struct rpc_stream *stream)
{
}

static int prepare(struct connection *connection, const struct hutch_port_connect_params *params,
                   struct error *err)
{
    struct rpc_peer *peer = connection->call->peer;

    if (connection_count > CONNECTIONS_MAX)
        return error_set(err, HUTCH_ERR_BUSY, "%d connections to the sandbox's ports are open",
                         CONNECTIONS_MAX);
    if (sandbox_require(err) < 0 || choose_addresses(connection, params->address, err) < 0 ||
        bridge_open(&connection->bridge, peer, params->input, params->output, err) < 0)
        return -1;
    return params->connected ? rpc_stream_open(&connection->connected, peer, params->connected, err)
                             : 0;
}

void agent_port_connect(struct rpc_call *call, const struct hutch_port_connect_params *params)
{
    struct connection *connection = call->arg = mem_new(struct connection);
    struct error err;

    *connection = (struct connection){call, (uint16_t)params->port, .fd = -1,
                                      .connected.on_room = ignore_room, .bridge.on_done = on_done};
    ev_init(&connection->dialled, on_dialled);
    connection_count++;
    call->on_cancel = on_cancel;
    if (prepare(connection, params, &err) < 0)
        finish(connection, &err);
    else
        dial_next(connection, ECONNREFUSED);
}
