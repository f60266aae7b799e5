#include "daemon/client.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/sock.h"
#include "daemon/routes.h"
#include "sandbox/ending.h"
#include "sandbox/lineage.h"

#include <stdio.h>
#include <sys/socket.h>

/* One read and one slice of time for each turn of the loop, so that no client keeps it from others.
 */
#define READ_SIZE (64 * KiB)
#define SLICE_US 500
/* Buffers are counted against their shares in whole units of this. */
#define BUFFER_UNIT (64 * KiB)
/* Calls that were already under way can still add to a backlog, up to this. */
#define BACKLOG_FATAL (64 * MiB)

struct enclosure {
    int fd;
    uint64_t at; /* where its reply begins, as the peer's `out_start` counts */
    struct lease lease;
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
    lease_impose(&enclosure->lease, client->account, SHARE_PORTS, 1);
    rpc_reply(call, result);
}

static void drop_enclosure(struct enclosure *enclosure)
{
    lease_end(&enclosure->lease);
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
            drop_enclosure(enclosure);
        else if ((size_t)sent < ahead)
            break;
    }
    return 0;
}

static void leave_account(struct client *client)
{
    lease_end(&client->seat);
    lease_end(&client->buffers);
    account_release(take_ptr(client->account));
}

/* An operator has no tenant here. */
static int join_account(struct client *client, const char *tenant, struct error *err)
{
    struct account *account = account_open(&client->server->shares, tenant);
    struct lease seat = {0};

    if (!client->account || client->account->above != account->above) {
        if (lease_take(&seat, account, SHARE_CONNECTIONS, 1, err) < 0) {
            account_release(account);
            return -1;
        }
        leave_account(client);
        client->seat = seat;
        client->account = take_ptr(account);
    }
    account_release(account);
    return 0;
}

int client_settle(struct client *client, const char *tenant, struct error *err)
{
    if (join_account(client, tenant, err) < 0)
        return -1;
    memmove(client->rights.tenant, tenant, strlen(tenant) + 1);
    client->rights.role = HUTCH_ROLE_USER;
    client->rights.settled = true;
    return 0;
}

uint64_t call_due_us(const struct rpc_call *call)
{
    size_t ahead = 0;

    list_each (other, &call->peer->call_list, struct rpc_call, node)
        ahead += other != call && other->method == call->method;
    return host_due_us(host_of(call), ahead);
}

/* Sends what it can without waiting, cancels the client's calls, and frees it. */
static void client_close(struct client *client)
{
    struct sandbox *sandbox;
    struct error why;

    transmit(client);
    list_each (enclosure, &client->enclosures, struct enclosure, node)
        drop_enclosure(enclosure);
    (void)error_set(&why, HUTCH_ERR_UNAVAILABLE, "the client has gone");
    rpc_peer_close(&client->peer, &why);
    while ((sandbox = list_first(&client->ephemeral, struct sandbox, owner_node))) {
        list_remove(&sandbox->owner_node);
        sandbox_destroy(sandbox, client->actor.caller, "disconnected");
    }
    list_each (snapshot, &client->ephemeral_snapshots, struct snapshot, owner_node) {
        list_remove(&snapshot->owner_node);
        lineage_collect(snapshot->snapshots->host, snapshot->info->id);
    }

    client_stop_reading(client);
    ev_io_stop(loop_of(client), &client->writable);
    close(client->fd);
    list_remove(&client->node);
    client->server->client_count--;
    leave_account(client);
    rights_fini(&client->rights);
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
    ev_idle_stop(loop_of(client), &client->catch_up);
}

static void drop(struct client *client, const char *why)
{
    log_warn("client dropped", "caller", client->actor.caller, "error", why);
    client_close(client);
}

static struct client *fullest_under(const struct server *server, const struct account *above)
{
    struct client *fullest = NULL;

    list_each (client, &server->clients, struct client, node) {
        if (account_is_under(client->account, above) &&
            (!fullest || client->buffers.amount > fullest->buffers.amount))
            fullest = client;
    }
    return fullest;
}

/* Where buffers are over their share, the client with the most goes. Returns false if that is this.
 */
static bool weigh(struct client *client)
{
    size_t size = (client->peer.in.size + client->peer.out.size) / BUFFER_UNIT * BUFFER_UNIT;
    const struct account *full;

    if (size == client->buffers.amount)
        return true;
    lease_impose(&client->buffers, client->account, SHARE_BUFFERS, size);
    while ((full = account_short(client->account, SHARE_BUFFERS, 0))) {
        struct client *fullest = fullest_under(client->server, full);
        bool others = fullest != client;

        drop(fullest, "too much is waiting in buffers, and most of it in this client's");
        if (!others)
            return false;
    }
    return true;
}

/* Nothing more is read until the requests that have come are dealt with. */
static void pace(struct client *client)
{
    const struct rpc_peer *peer = &client->peer;

    if (!weigh(client) || client->server->fd < 0)
        return;
    (peer->behind ? ev_io_stop : ev_io_start)(loop_of(client), &client->readable);
    (peer->behind && !rpc_peer_is_backed_up(peer) ? ev_idle_start : ev_idle_stop)(
        loop_of(client), &client->catch_up);
}

static void dispatch(struct client *client)
{
    struct error err;

    if (rpc_peer_dispatch(&client->peer, &err) < 0)
        drop(client, err.message);
    else
        pace(client);
}

static void on_catch_up(struct ev_loop *loop, ev_idle *watcher, int events)
{
    dispatch(container_of(watcher, struct client, catch_up));
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct client *client = container_of(watcher, struct client, readable);
    static uint8_t block[READ_SIZE];
    ssize_t size = read(client->fd, block, sizeof block);

    if (size > 0) {
        buf_append(&client->peer.in, block, (size_t)size);
        explicit_bzero(block, (size_t)size);
        dispatch(client);
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
        client_close(client);
    }
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct client *client = container_of(watcher, struct client, writable);
    struct buf *out = &client->peer.out;

    if (out->size > BACKLOG_FATAL) {
        drop(client, "it is not reading");
    } else if (transmit(client) < 0) {
        client_close(client);
    } else {
        (out->size > 0 ? ev_io_start : ev_io_stop)(loop, watcher);
        rpc_peer_drained(&client->peer);
        pace(client);
    }
}

/* Whatever this turn of the loop produces goes out in one write. A backlog is weighed as it grows.
 */
static void on_output(struct rpc_peer *peer)
{
    struct client *client = container_of(peer, struct client, peer);

    if (!ev_is_active(&client->writable) || peer->out.size > client->buffers.amount + BUFFER_UNIT)
        ev_feed_event(loop_of(client), &client->writable, EV_WRITE);
}

static int admit(struct rpc_call *call, const void *params, struct error *err)
{
    return access_check(call, params, err) ?: lease_for_call(call, client_of(call)->account, err);
}

void client_accept(struct server *server, int fd)
{
    struct client *client = mem_new(struct client);
    struct rights *rights = &client->rights;
    struct error err;

    client->actor = (struct actor){rights->tenant, rights->caller};
    client->server = server;
    client->fd = fd;
    rpc_peer_init(&client->peer, &daemon_service, on_output);
    client->peer.admit = admit;
    client->peer.slice_us = SLICE_US;
    client->peer.in.wipes = true; /* for secret.set */
    client->peer.tally = &server->tally;
    list_init(&client->ephemeral);
    list_init(&client->ephemeral_snapshots);
    list_init(&client->enclosures);
    list_append(&server->clients, &client->node);
    server->client_count++;
    ev_io_init(&client->readable, on_readable, fd, EV_READ);
    ev_io_init(&client->writable, on_writable, fd, EV_WRITE);
    ev_idle_init(&client->catch_up, on_catch_up);
    /* At the highest priority, it runs in every turn, and not only in those with nothing to do. */
    ev_set_priority(&client->catch_up, EV_MAXPRI);

    if (rights_init(rights, fd, server->config->settings.tenancy, &err) < 0 ||
        join_account(client, client_is_operator(client) ? NULL : rights->tenant, &err) < 0)
        client_dismiss(client, err.code, err.message);
    else
        ev_io_start(loop_of(client), &client->readable);
}
