#include "net/net_internal.h"

#include "base/mem.h"
#include "net/link.h"
#include "net/namespace.h"
#include "net/wall.h"

#include <assert.h>
#include <bpf/libbpf.h>
#include <fcntl.h>

static const char *const reasons[FILTER_VERDICTS] = {
    [FILTER_REFUSED_RANGE] = "a reserved address",
    [FILTER_FORGED_MAC] = "forged MAC address",
    [FILTER_FORGED_SOURCE] = "forged source address",
    [FILTER_VLAN] = "a VLAN tag",
    [FILTER_NOT_IPV4] = "not IPv4",
    [FILTER_MALFORMED] = "a malformed packet",
    [FILTER_OPTIONS] = "IP options",
    [FILTER_FRAGMENT] = "an IP fragment",
    [FILTER_PROTOCOL] = "neither TCP nor UDP",
};

static const char *reason_for(const struct net *net, const struct filter_report *report)
{
    struct address address = address_from_ipv4(report->flow.address);
    const char *range = NULL;

    if (report->verdict == FILTER_REFUSED_RANGE)
        range = address_refusal(&address, net->opened);
    return range ?: reasons[report->verdict];
}

static int on_report(void *arg, void *data, size_t size)
{
    struct net *net = arg;
    const struct filter_report *report = data;
    struct slot *slot = map_get(&net->watched, map_value(report->ifindex));
    struct slot_denial denial = {
        .reason = reason_for(net, report),
        .protocol = report->flow.protocol,
        .address = report->flow.address,
        .port = report->flow.port,
    };

    /* One that comes late has already been told of, as skipped. */
    if (!slot || report->serial <= slot->denials_told)
        return 0;
    denial.skipped = (uint32_t)MIN(report->serial - 1 - slot->denials_told, UINT32_MAX);
    slot->denials_told = report->serial;
    if (slot->on_denial)
        slot->on_denial(slot, &denial);
    return 0;
}

static void on_reports_ready(struct ev_loop *loop, ev_io *watcher, int events)
{
    ring_buffer__consume(container_of(watcher, struct net, reports_ready)->reports);
}

static int open_reports(struct net *net, struct error *err)
{
    net->reports = ring_buffer__new(net->filter.reports, on_report, net, NULL);
    if (!net->reports)
        return error_sys(err, "cannot map the packet filter's reports");
    ev_io_init(&net->reports_ready, on_reports_ready, net->filter.reports, EV_READ);
    return 0;
}

static int furnish(void *arg, struct error *err)
{
    return namespace_tune(err) < 0 || wall_raise(err) < 0 ? -1 : link_claim_all_addresses(err);
}

/* The wall would cut the host off, so make sure that a VMM has not led us back there. */
static int inherit(int namespace, struct error *err)
{
    int fd;

    if (namespace_check_foreign(namespace, err) < 0)
        return -1;
    fd = fcntl(namespace, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? error_sys(err, "cannot keep the slots' network namespace") : fd;
}

struct net *net_open(struct ev_loop *loop, const struct net_settings *settings, int inherited,
                     struct error *err)
{
    struct net *net = mem_new(struct net);

    assert(settings->slots > 0 && settings->slots <= SLOTS_MAX);
    net->loop = loop;
    net->opened = settings->opened;
    net->namespace = inherited < 0 ? namespace_new(err) : inherit(inherited, err);
    if (net->namespace < 0 || filter_load(&net->filter, settings, err) < 0 ||
        open_reports(net, err) < 0 || namespace_run(net->namespace, furnish, NULL, err) < 0) {
        error_prefix(err, "cannot set up the guests' network");
        net_close(net);
        return NULL;
    }
    return net;
}

void net_close(struct net *net)
{
    if (!net)
        return;
    assert(net->watched.count == 0);
    map_fini(&net->watched);
    ring_buffer__free(net->reports);
    filter_unload(&net->filter);
    fd_close(&net->namespace);
    free(net);
}

int net_fd(const struct net *net)
{
    return net->namespace;
}

static bool is_stray(const struct net *net, const char *name)
{
    unsigned long number;

    if (strncmp(name, TAP_PREFIX, strlen(TAP_PREFIX)) != 0)
        return false;
    number = strtoul(name + strlen(TAP_PREFIX), NULL, 10);
    return number >= SLOTS_MAX || !net->claimed[number];
}

/* A slot is claimed before its TAP is made, and removal is by index: so slots may come meanwhile.
 */
static int sweep(void *arg, struct error *err)
{
    struct if_nameindex *links = if_nameindex();
    int result = 0;

    if (!links)
        return error_sys(err, "cannot list the TAPs");
    for (const struct if_nameindex *link = links; link->if_index && result == 0; link++)
        if (is_stray(arg, link->if_name))
            result = link_remove(link->if_index, err);
    if_freenameindex(links);
    return result;
}

int net_sweep(struct net *net, struct error *err)
{
    return namespace_run(net->namespace, sweep, net, err);
}

static int count_taps(void *arg, struct error *err)
{
    struct if_nameindex *links = if_nameindex();
    int count = 0;

    if (!links)
        return error_sys(err, "cannot list the TAPs");
    for (const struct if_nameindex *link = links; link->if_index; link++)
        count += strncmp(link->if_name, TAP_PREFIX, strlen(TAP_PREFIX)) == 0;
    if_freenameindex(links);
    return count;
}

int net_count_taps(const struct net *net, struct error *err)
{
    return namespace_run(net->namespace, count_taps, NULL, err);
}
