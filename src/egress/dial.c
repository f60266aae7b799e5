#include "egress/dial.h"

#include "egress/egress.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>

#define TRIES_MAX 3 /* in each family */
#define TRY_TIMEOUT_MS 4000
#define LAST_TRY_TIMEOUT_MS 15000

/* A guest's own probes and pings end at its gate, and a NAT forgets a flow within minutes. */
#define KEEPALIVE_S 60

static void try_next(struct dial *dial);

static struct egress *owner(const struct dial *dial)
{
    return dial->lookup.egress;
}

static void let_go(struct dial *dial)
{
    ev_io_stop(owner(dial)->loop, &dial->ready);
    ev_timer_stop(owner(dial)->loop, &dial->timer);
    fd_close(&dial->fd);
    buf_fini(&dial->proxy_reply);
}

static void await(struct dial *dial, int events)
{
    ev_io_stop(owner(dial)->loop, &dial->ready);
    ev_io_set(&dial->ready, dial->fd, events);
    ev_io_start(owner(dial)->loop, &dial->ready);
}

static int unreachable(struct dial *dial, int errnum)
{
    error_format(&dial->err, HUTCH_ERR_UNAVAILABLE, errnum, "cannot connect to %s%s",
                 dial->tunnelled ? "the upstream proxy for " : "", address_text(&dial->address));
    return -1;
}

static int open_socket(struct dial *dial, const struct address *address, uint16_t port)
{
    bool ipv4 = address_is_ipv4(address);
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
    } peer;

    if (ipv4) {
        peer.ipv4 = (struct sockaddr_in){AF_INET, htons(port), {htonl(address_to_ipv4(address))}};
    } else {
        peer.ipv6 = (struct sockaddr_in6){AF_INET6, htons(port)};
        memcpy(&peer.ipv6.sin6_addr, address->bytes, sizeof address->bytes);
    }
    dial->fd = socket(peer.any.sa_family,
                      (dial->udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (dial->fd < 0 ||
        (connect(dial->fd, &peer.any, ipv4 ? sizeof peer.ipv4 : sizeof peer.ipv6) < 0 &&
         errno != EINPROGRESS))
        return unreachable(dial, errno);
    if (!dial->udp) {
        setsockopt(dial->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(dial->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
        setsockopt(dial->fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_S}, sizeof(int));
    }
    return 0;
}

static int try_address(struct dial *dial, bool last)
{
    struct egress *egress = owner(dial);
    struct egress_host *host = egress->host;
    struct verdict verdict = policy_address(egress->policy, &dial->address, dial->port, dial->udp);
    const char *refusal = egress_host_refusal(host, &dial->address);

    if (refusal)
        return error_set(&dial->err, HUTCH_ERR_PERMISSION_DENIED, "%s is %s",
                         address_text(&dial->address), refusal);
    if (!verdict_allows(verdict) && verdict.rule)
        return error_set(&dial->err, HUTCH_ERR_PERMISSION_DENIED, "%s is denied by the rule %s",
                         address_text(&dial->address), verdict.rule->text);

    /* What the operator has opened is on the inside of the proxy. */
    dial->tunnelled =
        host->proxy.port && !dial->udp && !ranges_cover(host->settings->opened, &dial->address);
    dial->asked = false;
    if (open_socket(dial, dial->tunnelled ? &host->proxy.address : &dial->address,
                    dial->tunnelled ? host->proxy.port : dial->port) < 0)
        return -1;
    await(dial, EV_WRITE);
    ev_timer_set(&dial->timer,
                 engine_seconds(host->engine, last ? LAST_TRY_TIMEOUT_MS : TRY_TIMEOUT_MS), 0);
    ev_timer_start(egress->loop, &dial->timer);
    return 0;
}

/* Returns 1 if it is connected, or 0 if there is more to wait for. */
static int advance(struct dial *dial)
{
    int errnum = 0;

    if (dial->asked)
        return proxy_hear(dial->fd, &dial->proxy_reply, &dial->err);
    getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){sizeof errnum});
    if (errnum)
        return unreachable(dial, errnum);
    if (!dial->tunnelled)
        return 1;
    dial->asked = true;
    await(dial, EV_READ);
    return proxy_ask(&owner(dial)->host->proxy, dial->fd, &dial->address, dial->port, &dial->err);
}

static void on_ready(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct dial *dial = container_of(watcher, struct dial, ready);
    int result = advance(dial);

    if (result < 0) {
        try_next(dial);
    } else if (result > 0) {
        ev_io_stop(loop, &dial->ready);
        ev_timer_stop(loop, &dial->timer);
        dial->done(dial, NULL);
    }
}

static void on_timer(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct dial *dial = container_of(watcher, struct dial, timer);

    if (dial->fd >= 0)
        unreachable(dial, ETIMEDOUT);
    try_next(dial);
}

/* When a name's addresses have gone stale, a client may open hundreds of connections at once. */
static bool look_up(struct dial *dial, struct error *err)
{
    return lookup_join(&dial->lookup) || lookup_start(&dial->lookup, err) == 0;
}

static void try_next(struct dial *dial)
{
    struct lookup *lookup = &dial->lookup;
    size_t count = MIN(lookup->count, TRIES_MAX);

    for (let_go(dial); dial->tried < count; let_go(dial)) {
        struct address last = dial->address;
        struct error why = dial->err;

        dial->address = lookup->addresses[dial->tried++];
        if (try_address(dial, dial->tried == count) == 0)
            return;
        /* Many hosts have no IPv6, and saying so would hide what went wrong with IPv4. */
        if (lookup->ipv6 && dial->err.code == HUTCH_ERR_UNAVAILABLE) {
            dial->address = last;
            dial->err = why;
        }
    }
    /* A refusal is final: the name's other family is no way around it. */
    if (dial->name && !lookup->ipv6 && dial->err.code == HUTCH_ERR_UNAVAILABLE &&
        verdict_allows(policy_lookup(owner(dial)->policy, dial->name))) {
        lookup->ipv6 = true;
        if (look_up(dial, &(struct error){0}))
            return;
    }
    dial->done(dial, &dial->err);
}

/* Among equals, the address that the guest was given is as good as any, and what it expects. */
static void prefer_guests_choice(struct dial *dial)
{
    struct address *addresses = dial->lookup.addresses;

    for (size_t i = 1; i < dial->lookup.count; i++) {
        if (address_equal(&addresses[i], &dial->address)) {
            addresses[i] = addresses[0];
            addresses[0] = dial->address;
        }
    }
}

static void on_looked_up(struct lookup *lookup, const struct error *err)
{
    struct dial *dial = container_of(lookup, struct dial, lookup);

    dial->tried = 0;
    if (err)
        lookup->count = 0;
    if (err && !lookup->ipv6) {
        dial->done(dial, err);
        return;
    }
    prefer_guests_choice(dial);
    try_next(dial);
}

void dial_start(struct dial *dial, struct egress *egress)
{
    struct lookup *lookup = &dial->lookup;

    dial->fd = -1;
    ev_init(&dial->ready, on_ready);
    ev_init(&dial->timer, on_timer);
    *lookup = (struct lookup){on_looked_up, egress, .addresses = {dial->address}, .count = 1};
    (void)error_set(&dial->err, HUTCH_ERR_UNAVAILABLE, "it has no address");
    if (dial->name) {
        snprintf(lookup->name, NAME_SIZE, "%s", dial->name);
        lookup->count = pins_current(&egress->pins, dial->name, ev_now(egress->loop),
                                     lookup->addresses, LOOKUP_ADDRESSES_MAX);
        prefer_guests_choice(dial);
    }
    if (lookup->count > 0 || !look_up(dial, &dial->err))
        ev_feed_event(egress->loop, &dial->timer, EV_TIMER);
}

void dial_fini(struct dial *dial)
{
    lookup_cancel(&dial->lookup);
    let_go(dial);
}
