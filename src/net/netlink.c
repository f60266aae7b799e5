#include "net/netlink.h"

#include "base/scope.h"

#define REPLY_SIZE_MAX (32 * KiB)

static void close_socket(struct mnl_socket **socket)
{
    int saved = errno;

    if (*socket)
        mnl_socket_close(*socket);
    errno = saved;
}

/* Each exchange has a socket of its own, so threads share nothing and no reply is ever stale. */
int netlink_exchange(int bus, const void *messages, size_t size, mnl_cb_t on_reply, void *arg)
{
    auto_with(close_socket) struct mnl_socket *socket = mnl_socket_open2(bus, SOCK_CLOEXEC);
    _Alignas(struct nlmsghdr) char reply[REPLY_SIZE_MAX];
    int status = MNL_CB_OK;

    if (!socket || mnl_socket_sendto(socket, messages, size) < 0)
        return -1;
    while (status == MNL_CB_OK) {
        ssize_t got = mnl_socket_recvfrom(socket, reply, sizeof(reply));

        status = got < 0 ? MNL_CB_ERROR : mnl_cb_run(reply, (size_t)got, 0, 0, on_reply, arg);
    }
    return status == MNL_CB_STOP ? 0 : -1;
}
