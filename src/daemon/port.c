/*
 * port.open. The daemon calls port.connect itself, bridges its streams to one of a pair of sockets,
 * and answers with the other. From then on the connection owes nothing to the client that asked.
 */
#include "daemon/port.h"

#include "base/mem.h"
#include "daemon/audit.h"
#include "daemon/relay.h"
#include "daemon/routes.h"
#include "daemon/server.h"
#include "rpc/bridge.h"
#include "sandbox/sandbox.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

/* After its last byte, how often to look whether a client has closed a socket that the guest has
 * not. Only a write would tell us sooner. */
#define ORPHAN_CHECK_MS 60000

struct port {
    struct server *server;
    struct list node;
    struct lease lease;
    struct rpc_call *call; /* until it is answered */
    uint32_t number;
    char *address;

    struct use use;
    struct rpc_peer *guest; /* while its call is under way */
    uint32_t request;
    struct audit *audit;
    struct rpc_stream connected;
    struct bridge bridge;
    ev_timer orphaned;
};

/* Ends all that concerns the sandbox. */
static void leave_guest(struct port *port, const struct error *err)
{
    if (port->guest) {
        rpc_cancel(port->guest, port->request);
        rpc_forget(take_ptr(port->guest), port->request);
    }
    ev_timer_stop(port->server->loop, &port->orphaned);
    rpc_stream_close(&port->connected);
    use_end(&port->use);
    audit_end(take_ptr(port->audit),
              (struct audit_end){.err = err,
                                 .streamed = port->bridge.bytes_in + port->bridge.bytes_out,
                                 .uploaded = port->bridge.bytes_out});
}

/* `err` is NULL only once the call has been answered. */
static void finish(struct port *port, const struct error *err)
{
    leave_guest(port, err);
    bridge_close(&port->bridge);
    if (port->call)
        rpc_fail(port->call, err);
    list_remove(&port->node);
    lease_end(&port->lease);
    free(port->address);
    free(port);
}

static void give_up(struct port *port, const char *why)
{
    struct error err;

    (void)error_set(&err, HUTCH_ERR_CANCELLED, "%s", why);
    finish(port, &err);
}

static void on_cancel(struct rpc_call *call)
{
    give_up(call->arg, "port.open was cancelled");
}

static void on_orphan_check(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct port *port = container_of(watcher, struct port, orphaned);

    if (poll(&(struct pollfd){.fd = port->bridge.fd}, 1, 0) > 0)
        give_up(port, "the caller closed its socket, and the guest did not");
}

static void on_traffic(struct bridge *bridge, bool awaited)
{
    struct port *port = container_of(bridge, struct port, bridge);

    use_note_traffic(&port->use, awaited);
    if (port->guest)
        ev_timer_again(port->server->loop, &port->orphaned);
}

/* After a clean end, the guest may still be writing the last bytes, and its reply is due. */
static void on_done(struct bridge *bridge, int errnum)
{
    struct port *port = container_of(bridge, struct port, bridge);

    if (!port->guest)
        finish(port, NULL);
    else if (errnum)
        give_up(port, "the caller closed its socket before the end");
}

static void on_reply(void *arg, const struct error *err, const void *result)
{
    struct port *port = arg;
    struct error spare;

    err = relay_vet(take_ptr(port->guest), err, &spare);
    if (!err && port->call) {
        (void)error_set(&spare, HUTCH_ERR_INTERNAL, "the guest replied without connecting");
        err = &spare;
    }
    if (port->call || !port->bridge.in.ended) {
        /* What came ahead of a reset is often the reason for it. */
        if (!port->call && port->bridge.unwritten.size > 0)
            buf_write(&port->bridge.unwritten, port->bridge.fd);
        finish(port, err);
        return;
    }
    leave_guest(port, err);
    bridge_drain(&port->bridge);
}

static void ignore_data(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size)
{
}

static void on_connected(struct rpc_stream *stream)
{
    struct port *port = container_of(stream, struct port, connected);
    struct error err;
    int ends[2];

    rpc_stream_close(stream);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        (void)error_sys(&err, "cannot make a pair of sockets");
        finish(port, &err);
        return;
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    bridge_start(&port->bridge, port->server->loop, ends[0]);
    client_reply_with(take_ptr(port->call), &(struct hutch_port_open_result){0}, ends[1]);
}

static int dial(struct port *port, struct error *err)
{
    struct sandbox *sandbox = port->use.sandbox;
    struct rpc_peer *guest = &sandbox->machine->link.peer;
    const struct rpc_method *method = &rpc_method_port_connect;
    struct hutch_port_connect_params params = {sandbox->info->id, port->number, port->address,
                                               port->use.service};

    if (relay_check_room(guest, err) < 0 || bridge_open(&port->bridge, guest, 0, 0, err) < 0 ||
        rpc_stream_open(&port->connected, guest, 0, err) < 0)
        return -1;
    params.input = port->bridge.out.id;
    params.output = port->bridge.in.id;
    params.connected = port->connected.id;
    if (rpc_request(guest, method, &params, on_reply, port, &port->request, err) < 0)
        return -1;
    port->guest = guest;
    port->audit = audit_begin(&sandbox->host->events, client_of(port->call)->actor,
                              sandbox->info->id, method, &params);
    return 0;
}

static void on_ready(struct use *use, const struct error *refusal)
{
    struct port *port = container_of(use, struct port, use);
    struct error err;

    if (refusal || dial(port, &err) < 0)
        finish(port, refusal ?: &err);
}

void daemon_port_open(struct rpc_call *call, const struct hutch_port_open_params *params)
{
    struct server *server = client_of(call)->server;
    struct sandbox *sandbox = call_find_sandbox(call, params->sandbox);
    struct lease lease = {0};
    struct port *port;
    struct error err;
    int waits;

    if (!sandbox)
        return;
    if (lease_take(&lease, client_of(call)->account, SHARE_PORTS, 1, &err) < 0) {
        rpc_fail(call, &err);
        return;
    }
    port = call->arg = mem_new(struct port);
    *port = (struct port){
        .server = server,
        .lease = lease,
        .call = call,
        .number = params->port,
        .address = mem_strdup(params->address),
        .use = {on_ready, params->service},
        .connected = {ignore_data, on_connected},
        .bridge = {on_done, on_traffic},
    };
    ev_timer_init(&port->orphaned, on_orphan_check, 0,
                  engine_seconds(&sandbox->host->engine, ORPHAN_CHECK_MS));
    list_append(&server->ports, &port->node);
    call->on_cancel = on_cancel;

    waits = use_begin(&port->use, sandbox, &err);
    if (waits < 0 || (!waits && dial(port, &err) < 0))
        finish(port, &err);
}

void ports_close(struct server *server)
{
    list_each (port, &server->ports, struct port, node)
        give_up(port, "the daemon is shutting down");
}
