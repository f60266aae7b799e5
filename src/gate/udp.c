#include "gate/udp.h"

#include "base/mem.h"
#include "gate/dial.h"
#include "gate/dns.h"
#include "gate/flow.h"
#include "gate/meter.h"

#include <sys/socket.h>

#define QUEUED_MAX 16 /* datagrams, while the daemon dials */
#define IDLE_S 60
#define DNS_IDLE_S 10 /* each query comes from a new port, and they would use up the flows */

struct udp_flow {
    struct flow *flow;
    struct datagram_path path;
    struct dial *dial;
    struct buf queue; /* of struct datagram */
    struct inner_egress_hang_up_params account;
    ev_io readable; /* active once there is a socket */
    ev_timer idle;
};

static struct map by_path;

static struct verdict judge(struct datagram_path path)
{
    struct address address = address_from_ipv4(path.address);

    return policy_address(gate.policy, &address, path.port, true);
}

static void udp_end(struct udp_flow *udp)
{
    ev_timer_stop(gate.loop, &udp->idle);
    dial_cancel(udp->dial);
    if (ev_is_active(&udp->readable)) {
        ev_io_stop(gate.loop, &udp->readable);
        gate_hang_up(udp->readable.fd, udp->account);
    }
    map_take(&by_path, map_value(udp->path));
    flow_end(udp->flow);
    buf_fini(&udp->queue);
    free(udp);
}

static void send_out(struct udp_flow *udp, const struct datagram *datagram)
{
    if (meter_pass(FROM_GUEST, sizeof(struct udphdr) + datagram->size) &&
        send(udp->readable.fd, datagram->data, datagram->size, MSG_NOSIGNAL) >= 0)
        udp->account.sent_bytes += datagram->size;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct udp_flow *udp = container_of(watcher, struct udp_flow, readable);
    uint8_t data[DATAGRAM_MAX];
    ssize_t size = recv(watcher->fd, data, sizeof data, MSG_TRUNC);

    if (size < 0 || (size_t)size > sizeof data ||
        !meter_pass(TO_GUEST, sizeof(struct udphdr) + (size_t)size))
        return;
    udp->account.received_bytes += (size_t)size;
    datagram_send(udp->path, data, (size_t)size);
    ev_timer_again(loop, &udp->idle);
}

static void on_dialled(void *arg, int fd, uint32_t flow, const struct error *err)
{
    struct udp_flow *udp = arg;

    udp->dial = NULL;
    if (err) {
        udp_end(udp);
        return;
    }
    udp->account.flow = flow;
    ev_io_init(&udp->readable, on_readable, fd, EV_READ);
    ev_io_start(gate.loop, &udp->readable);
    for (size_t at = 0; at < udp->queue.size; at += sizeof(struct datagram))
        send_out(udp, (const struct datagram *)(udp->queue.data + at));
    buf_fini(&udp->queue);
}

static void on_idle(struct ev_loop *loop, ev_timer *timer, int events)
{
    udp_end(container_of(timer, struct udp_flow, idle));
}

static void on_review(struct flow *flow)
{
    struct udp_flow *udp = flow->owner;

    if (!verdict_allows(judge(udp->path)))
        udp_end(udp);
}

static struct udp_flow *udp_begin(struct datagram_path path)
{
    struct inner_egress_dial_params params = {path.address, path.port, .udp = true};
    struct verdict verdict = judge(path);
    struct udp_flow *udp;
    struct flow *flow;
    struct error err;

    if (!verdict_allows(verdict)) {
        gate_report_denial((struct inner_egress_denied_params){
            "udp", verdict.reason, verdict_rule(verdict), NULL, path.address, path.port});
        return NULL;
    }
    flow = flow_begin("udp", path.address, path.port);
    if (!flow)
        return NULL;

    udp = mem_new(struct udp_flow);
    *udp = (struct udp_flow){.flow = flow, .path = path};
    flow->owner = udp;
    flow->on_review = on_review;
    map_put(&by_path, map_value(udp->path), udp);
    ev_timer_init(&udp->idle, on_idle, 0, path.port == DNS_PORT ? DNS_IDLE_S : IDLE_S);
    udp->dial = dial_start(&params, on_dialled, udp, &err);
    if (!udp->dial)
        udp_end(take_ptr(udp));
    return udp;
}

void udp_forward(const struct datagram *datagram)
{
    struct udp_flow *udp =
        map_get(&by_path, map_value(datagram->path)) ?: udp_begin(datagram->path);

    if (!udp)
        return;
    ev_timer_again(gate.loop, &udp->idle);
    if (!udp->dial)
        send_out(udp, datagram);
    else if (udp->queue.size < QUEUED_MAX * sizeof *datagram)
        buf_append(&udp->queue, datagram, sizeof *datagram);
}
