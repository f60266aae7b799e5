#include "daemon/client.h"

#include "base/mem.h"
#include "base/paths.h"
#include "base/sock.h"
#include "daemon/routes.h"
#include "sandbox/ending.h"

#include <stdio.h>
#include <sys/socket.h>

/* One read for each turn of the loop, so that no client keeps it from the others. */
#define READ_SIZE (64 * KiB)
/* Calls that were already under way can still add to a backlog, up to this. */
#define BACKLOG_FATAL (64 * MiB)

struct enclosure {
    int fd;
    uint64_t at; /* where its reply begins, as the peer's `out_start` counts */
    struct list node;
};

static struct ev_loop *loop_of(const struct client *client)
{
    return client->server->loop;
}

void client_reply_with(struct rpc_call *call, const void *result, int fd)
{
    struct client *client = client_of(call);
    struct enclosure *enclosure = mem_new(struct enclosure);

    *enclosure = (struct enclosure){fd, client->peer.out_start + client->peer.out.size};
    list_append(&client->enclosures, &enclosure->node);
    client->server->descriptor_count++;
    rpc_reply(call, result);
}

static void drop_enclosure(struct client *client, struct enclosure *enclosure)
{
    client->server->descriptor_count--;
    list_remove(&enclosure->node);
    close(enclosure->fd);
    free(enclosure);
}

/* Sends what the socket takes. Each descriptor goes on the first byte of its reply, alone. */
static int transmit(struct client *client)
{
    struct buf *out = &client->peer.out;

    while (out->size > 0) {
        struct enclosure *enclosure = list_first(&client->enclosures, struct enclosure, node);
        size_t ahead = enclosure ? enclosure->at - client->peer.out_start : out->size;
        ssize_t sent = ahead > 0 ? send(client->fd, out->data, ahead, MSG_NOSIGNAL)
                                 : sock_send_with(client->fd, out->data, 1, enclosure->fd);

        if (sent < 0)
            return errno == EAGAIN || errno == EINTR ? 0 : -1;
        buf_consume(out, (size_t)sent);
        client->peer.out_start += (size_t)sent;
        if (ahead == 0)
            drop_enclosure(client, enclosure);
        else if ((size_t)sent < ahead)
            break;
    }
    return 0;
}

void client_close(struct client *client)
{
    struct sandbox *sandbox;
    struct error why;

    transmit(client);
    list_each (enclosure, &client->enclosures, struct enclosure, node)
        drop_enclosure(client, enclosure);
    (void)error_set(&why, HUTCH_ERR_UNAVAILABLE, "the client has gone");
    rpc_peer_close(&client->peer, &why);
    while ((sandbox = list_first(&client->ephemeral, struct sandbox, owner_node))) {
        list_remove(&sandbox->owner_node);
        sandbox_destroy(sandbox, client->caller, "disconnected");
    }

    ev_io_stop(loop_of(client), &client->readable);
    ev_io_stop(loop_of(client), &client->writable);
    close(client->fd);
    list_remove(&client->node);
    client->server->client_count--;
    free(client);
}

void client_dismiss(struct client *client, enum hutch_code code, const char *why)
{
    struct hutch_error error = {code, why, rpc_code_is_retryable(code)};

    rpc_notify(&client->peer, &rpc_method_rpc_error, &error);
    client_close(client);
}

void client_stop_reading(struct client *client)
{
    ev_io_stop(loop_of(client), &client->readable);
}

/* Returns false if the client is gone. */
static bool dispatch(struct client *client)
{
    struct error err;

    if (rpc_peer_dispatch(&client->peer, &err) == 0)
        return true;
    log_warn("client dropped", "caller", client->caller, "error", err.message);
    client_close(client);
    return false;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct client *client = container_of(watcher, struct client, readable);
    static uint8_t block[READ_SIZE];
    ssize_t size = read(client->fd, block, sizeof block);

    if (size > 0) {
        buf_append(&client->peer.in, block, (size_t)size);
        explicit_bzero(block, (size_t)size);
        if (dispatch(client) && rpc_peer_is_backed_up(&client->peer))
            ev_io_stop(loop, watcher);
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
        client_close(client);
    }
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct client *client = container_of(watcher, struct client, writable);
    struct buf *out = &client->peer.out;

    if (out->size > BACKLOG_FATAL)
        log_warn("client dropped", "caller", client->caller, "error", "it is not reading");
    if (out->size > BACKLOG_FATAL || transmit(client) < 0) {
        client_close(client);
        return;
    }
    (out->size > 0 ? ev_io_start : ev_io_stop)(loop, watcher);
    rpc_peer_drained(&client->peer);

    /* Requests may be left over from when it was last backed up. */
    if (!ev_is_active(&client->readable) && client->server->fd >= 0 && dispatch(client) &&
        !rpc_peer_is_backed_up(&client->peer))
        ev_io_start(loop, &client->readable);
}

/* Whatever this turn of the loop produces goes out in one write. */
static void on_output(struct rpc_peer *peer)
{
    struct client *client = container_of(peer, struct client, peer);

    if (!ev_is_active(&client->writable) || peer->out.size > BACKLOG_FATAL)
        ev_feed_event(loop_of(client), &client->writable, EV_WRITE);
}

void client_accept(struct server *server, int fd)
{
    struct client *client = mem_new(struct client);
    struct ucred peer = {.uid = (uid_t)-1};

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    snprintf(client->caller, sizeof client->caller, "uid:%u", peer.uid);
    client->actor = (struct actor){DEFAULT_TENANT, client->caller};
    client->is_operator = peer.uid == geteuid();
    client->server = server;
    client->fd = fd;
    rpc_peer_init(&client->peer, &daemon_service, on_output);
    client->peer.in.wipes = true; /* for secret.set */
    list_init(&client->ephemeral);
    list_init(&client->enclosures);
    list_append(&server->clients, &client->node);
    ev_io_init(&client->readable, on_readable, fd, EV_READ);
    ev_io_init(&client->writable, on_writable, fd, EV_WRITE);
    ev_io_start(loop_of(client), &client->readable);

    if (++server->client_count > server->config->clients)
        client_dismiss(client, HUTCH_ERR_BUSY, "the daemon has too many clients");
}
