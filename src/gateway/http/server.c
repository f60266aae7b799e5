#include "gateway/http/server.h"

#include "base/mem.h"
#include "base/units.h"
#include "gateway/http/client.h"

#include <arpa/inet.h>

#define RESPITE_S 0.1

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void on_acceptable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct server *server = container_of(watcher, struct server, acceptable);
    int fd = accept4(server->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0 && errno != EAGAIN) {
        /* Out of descriptors, the socket stays readable, and the loop would spin. */
        ev_io_stop(loop, watcher);
        ev_timer_set(&server->respite, RESPITE_S, 0);
        ev_timer_start(loop, &server->respite);
    }
    if (fd < 0)
        return;
    /* Those that say nothing can keep nobody out. */
    if (server->client_count == server->clients_max && !list_empty(&server->idle))
        client_dismiss_first(&server->idle);
    if (server->client_count < server->clients_max)
        client_welcome(server, fd);
    else
        close(fd);
}

static void on_rested(struct ev_loop *loop, ev_timer *watcher, int events)
{
    ev_io_start(loop, &container_of(watcher, struct server, respite)->acceptable);
}

static int parse_address(const char *text, union address *address, struct error *err)
{
    auto_free char *host = mem_strdup(text);
    char *colon = strrchr(host, ':');
    uint64_t port;

    if (colon && colon > host && units_count(colon + 1, 0, UINT16_MAX, &port, err) == 0) {
        bool is_v6 = host[0] == '[' && colon[-1] == ']';

        colon[-is_v6] = '\0';
        address->any.sa_family = is_v6 ? AF_INET6 : AF_INET;
        address->v4.sin_port = htons((uint16_t)port); /* it has the same place in both */
        if (is_v6 ? inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr)
                  : inet_pton(AF_INET, host, &address->v4.sin_addr))
            return 0;
    }
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                     "'%s' is not an address and a port, such as 127.0.0.1:3000 or [::1]:3000",
                     text);
}

int server_listen(struct server *server, const char *text, struct error *err)
{
    union address address = {.v6 = {0}};
    socklen_t size = sizeof address;
    auto_close int fd = -1;

    if (parse_address(text, &address, err) < 0)
        return -1;
    fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &address.any, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &address.any, &size) < 0)
        return error_sys(err, "cannot listen on %s", text);

    server->fd = take_fd(&fd);
    server->port = ntohs(address.v4.sin_port);
    server->is_loopback = address.any.sa_family == AF_INET6
                              ? IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr)
                              : ntohl(address.v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    list_init(&server->busy);
    list_init(&server->idle);
    ev_init(&server->respite, on_rested);
    ev_io_init(&server->acceptable, on_acceptable, server->fd, EV_READ);
    ev_io_start(EV_DEFAULT, &server->acceptable);
    return 0;
}

void server_close(struct server *server)
{
    ev_io_stop(EV_DEFAULT, &server->acceptable);
    ev_timer_stop(EV_DEFAULT, &server->respite);
    fd_close(&server->fd);
    while (server->client_count > 0)
        client_dismiss_first(list_empty(&server->busy) ? &server->idle : &server->busy);
}
