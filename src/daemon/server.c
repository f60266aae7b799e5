#include "daemon/server.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/paths.h"
#include "base/sock.h"
#include "base/text.h"
#include "daemon/client.h"
#include "daemon/port.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define ACCEPTS_PER_TURN 16
#define RESPITE_S 0.1

static void on_acceptable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct server *server = container_of(watcher, struct server, acceptable);

    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(server->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd >= 0) {
            client_accept(server, fd);
            continue;
        }
        /* Out of descriptors, the socket stays readable, and the loop would spin. */
        if (errno != EAGAIN) {
            ev_io_stop(loop, watcher);
            ev_timer_set(&server->respite, RESPITE_S, 0);
            ev_timer_start(loop, &server->respite);
        }
        return;
    }
}

static void on_rested(struct ev_loop *loop, ev_timer *watcher, int events)
{
    ev_io_start(loop, &container_of(watcher, struct server, respite)->acceptable);
}

static char *socket_path(const struct config *config)
{
    const char *state_dir = config->settings.state_dir;

    if (config->socket)
        return mem_strdup(config->socket);
    if (text_equal(state_dir, DEFAULT_STATE_DIR))
        return mem_strdup(DEFAULT_SOCKET);
    return mem_printf("%s/" STATE_DIR_SOCKET, state_dir);
}

/* A file has one group. With more, anyone may knock, and those without a role are sent away. */
static int open_door(const struct server *server, struct error *err)
{
    const struct tenancy *tenancy = server->config->settings.tenancy;
    struct groups only = tenancy->socket_group;
    mode_t mode = tenancy_names_groups(tenancy) || only.count > 1 ? 0666 : only.count ? 0660 : 0600;

    if (lchown(server->path, (uid_t)-1, only.count ? only.items[0] : getegid()) < 0 ||
        chmod(server->path, mode) < 0)
        return error_sys(err, "cannot set who may open %s", server->path);
    return 0;
}

int server_init(struct server *server, struct ev_loop *loop, const struct config *config,
                struct error *err)
{
    auto_free char *folder = socket_path(config);
    struct stat old;

    *server = (struct server){.loop = loop, .config = config, .fd = -1, .lock = -1};
    server->path = mem_strdup(folder);
    list_init(&server->clients);
    list_init(&server->ports);
    list_init(&server->pool_requests);
    shares_init(&server->shares, config);
    ev_init(&server->acceptable, on_acceptable);
    ev_init(&server->respite, on_rested);

    if (lstat(server->path, &old) == 0 && !S_ISSOCK(old.st_mode))
        return error_set(err, HUTCH_ERR_ALREADY_EXISTS, "%s exists, and is not a socket",
                         server->path);
    if (fs_make_dirs(dirname(folder), 0755, err) < 0)
        return -1;
    server->lock =
        open(fs_path("%s.lock", server->path), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (server->lock < 0)
        return error_sys(err, "cannot make %s.lock", server->path);
    if (flock(server->lock, LOCK_EX | LOCK_NB) < 0)
        return error_set(err, HUTCH_ERR_ALREADY_EXISTS, "another hutchd is using the socket %s",
                         server->path);
    unlink(server->path);
    server->fd = sock_listen(server->path, 0600, err);
    return server->fd < 0 ? -1 : open_door(server, err);
}

void server_start(struct server *server, struct host *host)
{
    server->host = host;
    ev_io_set(&server->acceptable, server->fd, EV_READ);
    ev_io_start(server->loop, &server->acceptable);
}

void server_review_rights(struct server *server)
{
    struct error err;

    if (server->fd >= 0 && open_door(server, &err) < 0)
        log_error("roles not in force", "error", err.message);
    list_each (client, &server->clients, struct client, node) {
        if (!rights_hold_under(&client->rights, server->config->settings.tenancy))
            client_dismiss(client, HUTCH_ERR_PERMISSION_DENIED,
                           "the daemon's configuration has taken this connection's rights away");
    }
}

void server_stop(struct server *server)
{
    if (server->fd < 0)
        return;
    ev_io_stop(server->loop, &server->acceptable);
    ev_timer_stop(server->loop, &server->respite);
    unlink(server->path);
    fd_close(&server->fd);
    list_each (client, &server->clients, struct client, node)
        client_stop_reading(client);
}

void server_fini(struct server *server)
{
    server_stop(server);
    list_each (client, &server->clients, struct client, node)
        client_dismiss(client, HUTCH_ERR_UNAVAILABLE, "the daemon has shut down");
    ports_close(server);
    fd_close(&server->lock);
    free(take_ptr(server->path));
}
