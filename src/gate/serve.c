#include "gate/serve.h"

#include "base/log.h"
#include "gate/confine.h"
#include "gate/conn_setup.h"
#include "gate/dns.h"
#include "gate/flow.h"
#include "gate/keyring.h"
#include "gate/leaf.h"
#include "gate/routes.h"
#include "gate/triage.h"
#include "gate/udp.h"
#include "vmm/cgroup.h"

#include <fcntl.h>
#include <sys/socket.h>

#define DATAGRAMS_PER_TURN 32
#define ACCEPT_REST_S 0.1
#define PIPE_SIZE (1 * MiB) /* a packet takes up a page of it, however small it is */

static ev_io listener, datagrams;
static ev_timer accept_rest;

static bool is_resolver(uint32_t address, uint16_t port)
{
    return address == GUEST_GATEWAY && port == DNS_PORT;
}

static bool admits(const char *layer, uint32_t source)
{
    if (source != gate.guest_address)
        gate_report_denial((struct inner_egress_denied_params){layer, "it is not from the guest"});
    return source == gate.guest_address;
}

static void welcome(int fd, const struct sockaddr_in *from)
{
    struct conn *conn = conn_from_guest(fd);
    struct sockaddr_in to = {0};
    struct flow *flow = NULL;

    if (admits("tcp", ntohl(from->sin_addr.s_addr)) &&
        getsockname(fd, (struct sockaddr *)&to, &(socklen_t){sizeof to}) == 0)
        flow = flow_begin("tcp", ntohl(to.sin_addr.s_addr), ntohs(to.sin_port));

    if (!flow)
        conn_abort(conn);
    else if (is_resolver(flow->address, flow->port))
        dns_serve_stream(flow, conn);
    else
        triage_start(flow, conn);
}

static void on_rested(struct ev_loop *loop, ev_timer *timer, int events)
{
    ev_io_start(loop, &listener);
}

static void on_connection(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct sockaddr_in from = {0};
    int fd =
        accept4(watcher->fd, (struct sockaddr *)&from, &(socklen_t){sizeof from}, SOCK_NONBLOCK);

    if (fd >= 0) {
        welcome(fd, &from);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        /* Out of descriptors or memory: the connection is still there, and the loop would spin. */
        ev_io_stop(loop, watcher);
        ev_timer_init(&accept_rest, on_rested, ACCEPT_REST_S, 0);
        ev_timer_start(loop, &accept_rest);
    }
}

static void on_datagram(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct datagram datagram;

    for (int i = 0; i < DATAGRAMS_PER_TURN && datagram_receive(watcher->fd, &datagram); i++) {
        if (!admits("udp", datagram.source))
            continue;
        if (is_resolver(datagram.path.address, datagram.path.port))
            dns_serve_datagram(datagram.path.guest_port, datagram.data, datagram.size);
        else
            udp_forward(&datagram);
    }
}

void on_gate_configure(struct rpc_call *call, const struct inner_gate_configure_params *params)
{
    struct error err;
    struct policy *policy = policy_parse(params->allow, params->deny, &err);

    /* The daemon has parsed them already. To go on under the old rules would be to fail open. */
    if (!policy || keyring_set(params->secrets.items, params->secrets.count, &err) < 0)
        abort();
    keyring_mark(policy);
    policy_free(gate.policy);
    gate.policy = policy;
    flow_review_all();

    ev_io_start(gate.loop, &listener);
    ev_io_start(gate.loop, &datagrams);
    rpc_reply(call, NULL);
}

/* Every socket is set to reset when it is closed, so there is nothing to tidy. */
static void on_daemon_lost(struct channel *channel, const struct error *err)
{
    _exit(err->code == HUTCH_ERR_UNAVAILABLE || err->errnum == EPIPE || err->errnum == ECONNRESET
              ? EXIT_SUCCESS
              : EXIT_FAILURE);
}

static int start(const struct inner_nursery_spawn_params *params, struct error *err)
{
    gate = (struct gate){
        .loop = ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV),
        /* libev does not tell, but it is the first to be opened after all others were closed. */
        .epoll_fd = CONFINE_FIRST_FD + GATE_FDS,
        .raw_fd = CONFINE_FIRST_FD + GATE_RAW,
        .guest_address = params->address,
        .flows_max = params->flows,
        .bytes_per_s = params->bytes_per_s,
    };
    if (!gate.loop)
        return error_sys(err, "cannot make an event loop");
    if (pipe2(gate.pipe, O_NONBLOCK) < 0)
        return error_sys(err, "cannot make a pipe");
    fcntl(gate.pipe[1], F_SETPIPE_SZ, PIPE_SIZE);
    ev_io_init(&listener, on_connection, CONFINE_FIRST_FD + GATE_TCP, EV_READ);
    ev_io_init(&datagrams, on_datagram, CONFINE_FIRST_FD + GATE_UDP, EV_READ);
    channel_open(&gate.daemon, gate.loop, CONFINE_FIRST_FD + GATE_CHANNEL, &gate_service);
    gate.daemon.on_lost = on_daemon_lost;
    gate.daemon.takes_fds = true;
    return leaf_init(err);
}

void serve_sandbox(const struct inner_nursery_spawn_params *params, const int fds[GATE_FDS],
                   bool joined)
{
    struct error err;

    signal(SIGCHLD, SIG_DFL);
    if ((joined || cgroup_join(params->folder, &err) == 0) &&
        confine_enter(params, fds, &err) == 0 && start(params, &err) == 0 &&
        confine_seal(&err) == 0)
        ev_run(gate.loop, 0);
    else
        log_error("cannot start a gate", "folder", params->folder, "error", err.message);
    _exit(EXIT_FAILURE);
}
