#include "base/sock.h"

#include "base/fs.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* A path too long for sun_path goes by way of `*folder`, which must stay open while it is used. */
static int make_address(const char *path, struct sockaddr_un *address, int *folder)
{
    const char *name = strrchr(path, '/');

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address->sun_path && name) {
        *folder = open(fs_path("%.*s/", (int)(name - path), path), O_PATH | O_CLOEXEC);
        if (*folder < 0)
            return -1;
    }
    if (snprintf(address->sun_path, sizeof address->sun_path, "%s",
                 *folder < 0 ? path : fs_path("/proc/self/fd/%d%s", *folder, name)) >=
        (int)sizeof address->sun_path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    return 0;
}

int sock_listen(const char *path, mode_t mode, struct error *err)
{
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    auto_close int folder = -1;
    struct sockaddr_un address;

    /* bind() takes the socket's own mode, less the umask, which chmod() then puts back. */
    if (fd < 0 || fchmod(fd, mode) < 0 || make_address(path, &address, &folder) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || chmod(path, mode) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return error_sys(err, "cannot listen on %s", path);
    return take_fd(&fd);
}

int sock_connect(const char *path, struct error *err)
{
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    auto_close int folder = -1;
    struct sockaddr_un address;

    if (fd < 0 || make_address(path, &address, &folder) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return error_sys(err, "cannot connect to %s", path);
    return take_fd(&fd);
}

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

ssize_t sock_send_with(int fd, const void *data, size_t size, int passenger)
{
    union control control = {.space = {0}};
    struct msghdr message = {
        .msg_iov = &(struct iovec){(void *)data, size},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };

    control.header.cmsg_len = CMSG_LEN(sizeof passenger);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &passenger, sizeof passenger);
    return sendmsg(fd, &message, MSG_NOSIGNAL);
}

ssize_t sock_receive_with(int fd, void *data, size_t size, int flags, struct buf *passengers)
{
    union control control;
    struct msghdr message = {
        .msg_iov = &(struct iovec){data, size},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = CMSG_LEN(sizeof(int)),
    };
    ssize_t received = recvmsg(fd, &message, flags | MSG_CMSG_CLOEXEC);
    struct cmsghdr *header = received > 0 ? CMSG_FIRSTHDR(&message) : NULL;

    if (header && header->cmsg_type == SCM_RIGHTS)
        buf_append(passengers, CMSG_DATA(header), sizeof(int));
    else if (received > 0 && message.msg_flags & MSG_CTRUNC)
        buf_append(passengers, &(int){-1}, sizeof(int));
    return received;
}
