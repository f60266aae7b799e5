#include "agent/transport.h"

#include "agent/boot.h"
#include "agent/listener.h"
#include "base/fs.h"
#include "base/guest.h"
#include "base/log.h"
#include "base/text.h"

#include <fcntl.h>
#include <linux/vm_sockets.h>
#include <sys/epoll.h>

#define PORTS "/sys/class/virtio-ports"
#define VSOCK_BACKLOG 8

static struct link host_link;
static struct listener listener;

/*
 * A serial port stays open for good, and polls as hung up for as long as no host is connected. So
 * the wait for a host goes through an epoll of its own, which reports only changes.
 */
static int port = -1;
static ev_io port_changes;

static void on_fault(struct link *link, const struct error *err)
{
    log_warn("the link broke", "error", err->message);
}

static void await_host(struct link *link)
{
    struct epoll_event changes = {.events = EPOLLIN | EPOLLOUT | EPOLLET};

    if (epoll_ctl(port_changes.fd, EPOLL_CTL_ADD, port, &changes) < 0)
        log_error("cannot wait for the host", "error", strerror(errno));
}

static void on_port_change(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct epoll_event change;
    int fd;

    if (epoll_wait(watcher->fd, &change, 1, 0) != 1 || (change.events & EPOLLHUP))
        return;
    fd = fcntl(port, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return;
    epoll_ctl(watcher->fd, EPOLL_CTL_DEL, port, NULL);
    link_attach(&host_link, fd);
}

static int try_port(void *arg, const char *device, struct error *err)
{
    auto_buf struct buf name = {0};

    if (port < 0 && fs_read(fs_path(PORTS "/%s/name", device), NAME_MAX, &name, err) == 0 &&
        text_equal(buf_text(&name), GUEST_SERIAL_NAME "\n"))
        port = open(fs_path("/dev/%s", device), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    return 0;
}

static bool find_port(void *arg)
{
    struct error not_yet;

    return fs_each(PORTS, try_port, NULL, &not_yet) == 0 && port >= 0;
}

static int start_serial(const struct rpc_service *service, struct error *err)
{
    static const struct link_hooks hooks = {.on_hangup = await_host, .on_fault = on_fault};
    int changes;

    if (!boot_await(find_port, NULL))
        return error_set(err, HUTCH_ERR_NOT_FOUND, "no serial port is named " GUEST_SERIAL_NAME);
    changes = epoll_create1(EPOLL_CLOEXEC);
    if (changes < 0)
        return error_sys(err, "cannot watch the serial port");
    ev_io_init(&port_changes, on_port_change, changes, EV_READ);
    ev_io_start(EV_DEFAULT, &port_changes);
    link_init(&host_link, EV_DEFAULT, &hooks, service);
    await_host(&host_link);
    return 0;
}

static int start_vsock(const struct rpc_service *service, struct error *err)
{
    static const struct link_hooks hooks = {.on_fault = on_fault};
    auto_close int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK,
        .svm_cid = VMADDR_CID_ANY,
        .svm_port = GUEST_VSOCK_PORT,
    };

    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, VSOCK_BACKLOG) < 0)
        return error_sys(err, "cannot listen on vsock port %d", GUEST_VSOCK_PORT);
    link_init(&host_link, EV_DEFAULT, &hooks, service);
    listener_start(&listener, &host_link, take_fd(&fd), listener_is_vsock_host);
    return 0;
}

int transport_start(const struct rpc_service *service, struct error *err)
{
    /* The arguments that the kernel does not know become the environment of PID 1. */
    for (char **argument = environ; *argument; argument++) {
        if (text_equal(*argument, GUEST_LINK_SERIAL))
            return start_serial(service, err);
        if (text_equal(*argument, GUEST_LINK_VSOCK))
            return start_vsock(service, err);
    }
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                     "the kernel's command line needs " GUEST_LINK_SERIAL " or " GUEST_LINK_VSOCK);
}
