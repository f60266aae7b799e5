#include "egress/host.h"

#include "base/log.h"

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <openssl/pem.h>

#define HOSTS_SERVERS "/etc/resolv.conf"
#define SERVERS_CHECK_S 2.0

/* The nursery would find out too, but only after the daemon had said that it was ready. */
static int check_roots(const char *path, struct error *err)
{
    FILE *file = fopen(path, "re");
    X509 *first;

    if (!file)
        return error_path(err, "cannot open %s", path);
    first = PEM_read_X509(file, NULL, NULL, "");
    fclose(file);
    X509_free(first);
    return first ? 0
                 : error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s has no PEM certificate", path);
}

int egress_check_settings(const struct network_settings *settings, struct error *err)
{
    if (proxy_check(settings->upstream_proxy, err) < 0)
        return error_wrap(err, "network.upstream_proxy");
    if (settings->upstream_ca && check_roots(settings->upstream_ca, err) < 0)
        return error_wrap(err, "network.upstream_ca");
    return 0;
}

/* An ev_stat would not follow the link that this file usually is. */
static struct timespec servers_changed_at(void)
{
    struct stat status = {0};

    stat(HOSTS_SERVERS, &status);
    return status.st_ctim;
}

static void on_servers_check(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct egress_host *host = container_of(watcher, struct egress_host, servers_check);
    struct timespec now = servers_changed_at(), before = host->servers_changed_at;

    if (now.tv_sec == before.tv_sec && now.tv_nsec == before.tv_nsec)
        return;
    host->servers_changed_at = now;
    log_info("the host's DNS servers may have changed", "file", HOSTS_SERVERS);
    helper_retire(&host->resolver);
}

static void follow_hosts_servers(struct egress_host *host)
{
    host->servers_changed_at = servers_changed_at();
    ev_timer_init(&host->servers_check, on_servers_check, SERVERS_CHECK_S, SERVERS_CHECK_S);
    ev_timer_start(host->engine->loop, &host->servers_check);
}

int egress_host_init(struct egress_host *host, const struct network_settings *settings,
                     const struct engine *engine, struct events *events, const char *state_dir,
                     uid_t resolver_uid, struct error *err)
{
    const char *nursery[] = {"hutch-gate", settings->upstream_ca, NULL};
    const char *resolver[] = {"hutch-resolver", log_number(resolver_uid), settings->resolver, NULL};

    *host = (struct egress_host){.settings = settings, .engine = engine, .events = events};
    if (egress_check_settings(settings, err) < 0)
        return -1;
    if (proxy_init(&host->proxy, settings->upstream_proxy, err) < 0)
        return error_wrap(err, "network.upstream_proxy");

    host->routes = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (!host->routes)
        return error_sys(err, "cannot open a netlink socket");
    host->nothing = policy_parse((struct hutch_strings){0}, (struct hutch_strings){0}, err);
    if (!host->nothing || authorities_init(&host->authorities, state_dir, err) < 0 ||
        helper_init(&host->nursery, engine, nursery, err) < 0)
        return -1;
    if (!settings->resolver)
        follow_hosts_servers(host);
    return helper_init(&host->resolver, engine, resolver, err);
}

struct greeting_wait {
    int result; /* 1 until it is known */
    struct error *err;
};

static void on_greeted(void *arg, const struct error *err, const void *result)
{
    struct greeting_wait *wait = arg;

    wait->result =
        err ? error_set(wait->err, err->code, "%s; its reason is above", err->message) : 0;
}

int egress_host_await(struct egress_host *host, struct error *err)
{
    struct channel *nursery = helper_channel(&host->nursery, err);
    struct greeting_wait wait = {1, err};

    if (!nursery || rpc_request(&nursery->peer, &rpc_method_nursery_ping, NULL, on_greeted, &wait,
                                NULL, err) < 0)
        return -1;
    for (ev_invoke_pending(host->engine->loop); wait.result > 0;)
        ev_run(host->engine->loop, EVRUN_ONCE);
    return wait.result;
}

void egress_host_fini(struct egress_host *host)
{
    if (!host->settings)
        return;
    ev_timer_stop(host->engine->loop, &host->servers_check);
    helper_fini(&host->resolver);
    helper_fini(&host->nursery);
    authorities_fini(&host->authorities);
    proxy_fini(&host->proxy);
    policy_free(host->nothing);
    if (host->routes)
        mnl_socket_close(host->routes);
}

/* The kernel answers inside the send. If it cannot say, the address counts as ours. */
static bool is_own(struct mnl_socket *routes, const struct address *address)
{
    union {
        struct nlmsghdr header;
        char space[1 * KiB];
    } message;
    struct nlmsghdr *header = mnl_nlmsg_put_header(&message);
    struct rtmsg *route = mnl_nlmsg_put_extra_header(header, sizeof *route);
    size_t size = address_is_ipv4(address) ? 4 : 16;

    header->nlmsg_type = RTM_GETROUTE;
    header->nlmsg_flags = NLM_F_REQUEST;
    route->rtm_family = size == 4 ? AF_INET : AF_INET6;
    route->rtm_dst_len = (uint8_t)(size * CHAR_BIT);
    mnl_attr_put(header, RTA_DST, size, address->bytes + sizeof address->bytes - size);
    if (mnl_socket_sendto(routes, header, header->nlmsg_len) < 0 ||
        mnl_socket_recvfrom(routes, &message, sizeof message) < 0)
        return true;
    /* An error is an address with no route, which may yet be reached through a proxy. */
    return header->nlmsg_type == RTM_NEWROUTE && route->rtm_type != RTN_UNICAST;
}

const char *egress_host_refusal(struct egress_host *host, const struct address *address)
{
    const char *refusal = address_refusal(address, host->settings->opened);

    if (refusal || ranges_cover(host->settings->opened, address))
        return refusal;
    return is_own(host->routes, address) ? "one of the host's own addresses" : NULL;
}
