#include "daemon/notify.h"

#include "base/log.h"
#include "base/text.h"

#include <sys/socket.h>
#include <sys/un.h>

#define RETRY_S 0.05
#define BACKLOG_MAX (64 * KiB)

static struct {
    int fd;
    struct sockaddr_un address;
    socklen_t address_size;
    struct buf backlog; /* messages, each with a NUL after it */
    struct ev_loop *loop;
    ev_timer retry;
} manager = {.fd = -1, .address.sun_family = AF_UNIX};

static void flush(void)
{
    while (manager.backlog.size > 0) {
        const char *message = (char *)manager.backlog.data;

        if (sendto(manager.fd, message, strlen(message), MSG_NOSIGNAL,
                   (struct sockaddr *)&manager.address, manager.address_size) < 0) {
            if (errno == EAGAIN)
                break;
            log_warn("cannot notify the service manager", "error", strerror(errno));
        }
        buf_consume(&manager.backlog, strlen(message) + 1);
    }
    if (manager.loop)
        (manager.backlog.size > 0 ? ev_timer_again : ev_timer_stop)(manager.loop, &manager.retry);
}

static void on_retry(struct ev_loop *loop, ev_timer *watcher, int events)
{
    flush();
}

void notify_init(void)
{
    const char *path = getenv("NOTIFY_SOCKET") ?: "";
    size_t size = strlen(path);

    ev_timer_init(&manager.retry, on_retry, 0, RETRY_S);
    if ((path[0] == '/' || path[0] == '@') && size < sizeof manager.address.sun_path) {
        memcpy(manager.address.sun_path, path, size);
        manager.address.sun_path[0] = path[0] == '@' ? '\0' : '/';
        manager.address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
        manager.fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    }
    if (size > 0 && manager.fd < 0)
        log_warn("cannot use NOTIFY_SOCKET", "value", path);
    unsetenv("NOTIFY_SOCKET");
}

void notify_fini(void)
{
    fd_close(&manager.fd);
    buf_fini(&manager.backlog);
}

void notify_use(struct ev_loop *loop)
{
    if (manager.loop)
        ev_timer_stop(manager.loop, &manager.retry);
    manager.loop = loop;
}

void notify_send(const char *state, const char *status)
{
    if (manager.fd < 0 || manager.backlog.size > BACKLOG_MAX)
        return;
    buf_printf(&manager.backlog, "%sSTATUS=", state);
    text_escape(&manager.backlog, status, strlen(status), "", "");
    buf_append(&manager.backlog, "", 1);
    flush();
}
