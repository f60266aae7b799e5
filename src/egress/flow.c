#include "egress/flow.h"

#include "base/log.h"
#include "base/mem.h"
#include "egress/dial.h"
#include "egress/egress.h"
#include "egress/routes.h"
#include "rpc/encode.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/tcp.h>
#include <netinet/in.h>

#define DIALS_PER_FLOW_S 4 /* times the limit on flows: how many may start each second */
#define CLOSING_FIRST_S 0.005
#define CLOSING_MAX_S 30.0

/* The kernel's numbers. <netinet/tcp.h> has them, but not the whole of `struct tcp_info`. */
enum { ESTABLISHED = 1, FIN_WAIT1 = 4, FIN_WAIT2, LAST_ACK = 9, CLOSING = 11 };

struct flow {
    struct egress *egress;
    struct list node;
    uint32_t id; /* 0 once it has ended, and is only sending what was queued */

    char *name; /* NULL if it is by address */
    struct address address;
    uint16_t port;
    bool udp;
    enum hutch_access access;
    char *rule, *label; /* for its event */
    ev_tstamp began;

    struct rpc_call *call; /* with `dial`, until it is connected */
    struct dial *dial;
    int fd;
    uint64_t sent, received;
    ev_timer closing;
};

static struct tcp_info tcp_info_of(int fd)
{
    struct tcp_info info = {0};

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info;
}

static void count_bytes(struct flow *flow)
{
    struct tcp_info info = tcp_info_of(flow->fd);
    bool got_fin = info.tcpi_state != ESTABLISHED && info.tcpi_state != FIN_WAIT1 &&
                   info.tcpi_state != FIN_WAIT2;

    flow->sent = info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes;
    flow->received = info.tcpi_bytes_received - (got_fin && info.tcpi_bytes_received > 0);
}

static void announce_end(struct flow *flow, const char *how, const struct error *err)
{
    struct egress *egress = flow->egress;

    if (!flow->id)
        return;
    map_take(&egress->flows.by_id, map_value(flow->id));
    flow->id = 0;
    egress->flows.closing++;
    if (flow->fd >= 0 && !flow->udp)
        count_bytes(flow);
    if (how)
        report(egress, "net.flow", "protocol", flow->udp ? "udp" : "tcp", "name", flow->label,
               "address", address_text(&flow->address), "port", log_number(flow->port), "rule",
               flow->rule, "access", rpc_enum_name(&rpc_enum_access, flow->access), "sent",
               log_number(flow->sent), "received", log_number(flow->received), "ms",
               log_number((uint64_t)MAX(0, (ev_now(egress->loop) - flow->began) * 1e3)), "end", how,
               "error", err ? err->message : NULL);
}

static void stop_dialling(struct flow *flow)
{
    if (flow->dial)
        dial_fini(flow->dial);
    free(take_ptr(flow->dial));
}

static void flow_free(struct flow *flow)
{
    flow->egress->flows.closing--;
    ev_timer_stop(flow->egress->loop, &flow->closing);
    list_remove(&flow->node);
    stop_dialling(flow);
    fd_close(&flow->fd);
    free(flow->name);
    free(flow->rule);
    free(flow->label);
    free(flow);
}

/* A UDP socket that has no peer takes a port at its next write, and then hears everybody. */
static void deafen(int fd)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);

    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){1, &drop},
               sizeof(struct sock_fprog));
}

/* Disconnecting reaches the gate's copy too, and the gate has no way to connect it again. */
static void reset(struct flow *flow, const char *how)
{
    announce_end(flow, how, NULL);
    if (flow->call)
        rpc_refuse(flow->call, HUTCH_ERR_PERMISSION_DENIED, "the rules have changed");
    if (flow->fd >= 0) {
        if (flow->udp)
            deafen(flow->fd);
        (void)!connect(flow->fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr));
        shutdown(flow->fd, SHUT_RDWR);
    }
    flow_free(flow);
}

/*
 * A socket is closed only once its peer has everything. Until then its rule can still go; and a
 * gate that had set SO_LINGER could make close() block.
 */
static void on_closing(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct flow *flow = container_of(watcher, struct flow, closing);
    int state = tcp_info_of(flow->fd).tcpi_state;

    watcher->repeat = watcher->repeat > 0 ? watcher->repeat * 2 : CLOSING_FIRST_S;
    if (state != FIN_WAIT1 && state != LAST_ACK && state != CLOSING)
        flow_free(flow);
    else if (watcher->repeat > CLOSING_MAX_S ||
             flow->egress->flows.closing > flow->egress->host->settings->flows)
        reset(flow, NULL);
    else
        ev_timer_again(loop, watcher);
}

void on_egress_hang_up(struct rpc_call *call, const struct inner_egress_hang_up_params *params)
{
    struct egress *egress = egress_of(call);
    struct flow *flow = map_get(&egress->flows.by_id, map_value(params->flow));

    rpc_reply(call, NULL);
    if (!flow || flow->call)
        return;
    flow->sent = params->sent_bytes;
    flow->received = params->received_bytes;
    if (params->abort || flow->udp) {
        reset(flow, params->abort ? "reset" : "closed");
        return;
    }
    announce_end(flow, "closed", NULL);
    shutdown(flow->fd, SHUT_RDWR);
    on_closing(egress->loop, &flow->closing, 0);
}

static struct inner_egress_denied_params denial_of(const struct flow *flow, const char *reason)
{
    return (struct inner_egress_denied_params){
        .layer = flow->udp ? "udp" : "tcp",
        .name = flow->name,
        .address = address_is_ipv4(&flow->address) ? address_to_ipv4(&flow->address) : 0,
        .port = flow->port,
        .reason = reason,
    };
}

static void on_dialled(struct dial *dial, const struct error *err)
{
    struct flow *flow = dial->owner;
    struct egress *egress = flow->egress;
    struct rpc_call *call = take_ptr(flow->call);
    int copy = err ? -1 : fcntl(dial->fd, F_DUPFD_CLOEXEC, 0);
    struct error no_copy;

    flow->address = dial->address;
    if (copy >= 0) {
        flow->fd = take_fd(&dial->fd);
        stop_dialling(flow);
        rpc_reply(call, &(struct inner_egress_dial_result){flow->id});
        channel_give_fd(&egress->warden.channel, copy);
        return;
    }
    if (!err) {
        (void)error_sys(&no_copy, "cannot hand over the connection");
        err = &no_copy;
    }
    if (err->code == HUTCH_ERR_PERMISSION_DENIED)
        report_denial(egress, denial_of(flow, err->message));
    announce_end(flow, err->code == HUTCH_ERR_PERMISSION_DENIED ? NULL : "failed", err);
    rpc_fail(call, err);
    flow_free(flow);
}

/* Or a server that never answers would hold the sandbox's flows long after its guest gave up. */
static void on_dial_cancelled(struct rpc_call *call)
{
    struct flow *flow = call->arg;

    if (!call->peer)
        return; /* flows_end_all() is next, and knows why */
    rpc_refuse(take_ptr(flow->call), HUTCH_ERR_CANCELLED, "the gate has given up");
    reset(flow, "reset");
}

static struct verdict judge(const struct flow *flow)
{
    return egress_judge_flow(flow->egress, flow->name,
                             flow->dial ? &flow->dial->address : &flow->address, flow->port,
                             flow->udp);
}

static void start(const struct flow *draft, struct verdict verdict, struct rpc_call *call)
{
    struct egress *egress = draft->egress;
    struct flows *flows = &egress->flows;
    struct flow *flow = mem_new(struct flow);
    const char *label = draft->name;

    if (!label)
        pins_names(&egress->pins, address_to_ipv4(&draft->address), &label, 1);
    *flow = *draft;
    do
        flow->id = ++flows->last_id;
    while (flow->id == 0 || map_get(&flows->by_id, map_value(flow->id)));
    flow->name = mem_strdup(draft->name);
    flow->label = mem_strdup(label);
    flow->rule = mem_strdup(verdict_rule(verdict));
    flow->access = verdict.access;
    flow->began = ev_now(egress->loop);
    flow->call = call;
    call->arg = flow;
    call->on_cancel = on_dial_cancelled;
    ev_init(&flow->closing, on_closing);
    list_append(&flows->all, &flow->node);
    map_put(&flows->by_id, map_value(flow->id), flow);

    flow->dial = mem_new(struct dial);
    *flow->dial = (struct dial){on_dialled, flow, flow->name, flow->port, flow->udp, flow->address};
    dial_start(flow->dial, egress);
}

/* A gate that hangs up on sockets that it never collects would leave them all with the daemon. */
static bool has_room(struct egress *egress)
{
    uint32_t limit = egress->host->settings->flows;
    struct rate rate = {limit * DIALS_PER_FLOW_S, MAX(limit * DIALS_PER_FLOW_S, 64)};

    return egress->flows.by_id.count < limit &&
           channel_unsent_fds(&egress->warden.channel) < limit &&
           bucket_take(&egress->flows.dials, rate, ev_now(egress->loop));
}

void on_egress_dial(struct rpc_call *call, const struct inner_egress_dial_params *params)
{
    struct egress *egress = egress_of(call);
    const struct flow draft = {
        .egress = egress,
        .name = (char *)params->name,
        .address = address_from_ipv4(params->address),
        .port = (uint16_t)params->port,
        .udp = params->udp,
        .fd = -1,
    };
    struct verdict verdict = judge(&draft);
    struct inner_egress_denied_params denial = denial_of(&draft, verdict.reason);

    if (!verdict_allows(verdict)) {
        denial.rule = verdict_rule(verdict);
        report_refusal(egress, call, denial);
    } else if (params->name && !pins_use(&egress->pins, params->name, params->address)) {
        denial.reason = "the guest was not given that address for it";
        report_refusal(egress, call, denial);
    } else if (!has_room(egress)) {
        denial.reason = "the sandbox is over its limit of connections";
        report_denial(egress, denial);
        rpc_refuse(call, HUTCH_ERR_BUSY, "%s", denial.reason);
    } else {
        start(&draft, verdict, call);
    }
}

void flows_review(struct egress *egress)
{
    list_each (flow, &egress->flows.all, struct flow, node) {
        struct verdict verdict = judge(flow);

        if (!verdict_allows(verdict) || verdict.access > flow->access)
            reset(flow, "revoked");
    }
}

void flows_end_all(struct egress *egress, const char *how)
{
    list_each (flow, &egress->flows.all, struct flow, node)
        reset(flow, how);
}
