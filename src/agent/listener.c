#include "agent/listener.h"

#include <linux/vm_sockets.h>

bool listener_is_vsock_host(const struct sockaddr_storage *address)
{
    return address->ss_family == AF_VSOCK &&
           ((const struct sockaddr_vm *)address)->svm_cid == VMADDR_CID_HOST;
}

static void on_connection(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct listener *listener = container_of(watcher, struct listener, readable);
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    auto_close int fd =
        accept4(watcher->fd, (struct sockaddr *)&address, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd >= 0 && listener->admits(&address))
        link_attach(listener->link, take_fd(&fd));
}

void listener_start(struct listener *listener, struct link *link, int fd,
                    listener_admits_fn *admits)
{
    *listener = (struct listener){.link = link, .admits = admits};
    ev_io_init(&listener->readable, on_connection, fd, EV_READ);
    ev_io_start(link->loop, &listener->readable);
}
