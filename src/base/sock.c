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
