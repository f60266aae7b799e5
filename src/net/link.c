#include "net/link.h"

#include "base/guest.h"
#include "base/thread.h"
#include "net/netlink.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#define TUN_DEVICE "/dev/net/tun"
#define UPSERT (NLM_F_CREATE | NLM_F_REPLACE)

/* Starts a request with its fixed header. */
#define request(type, flags, header_type, ...)                                                     \
    begin(netlink_buffer(), type, flags, &(header_type){__VA_ARGS__}, sizeof(header_type))

static struct nlmsghdr *begin(void *buffer, uint16_t type, uint16_t flags, const void *header,
                              size_t size)
{
    struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);

    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    memcpy(mnl_nlmsg_put_extra_header(message, size), header, size);
    return message;
}

static int submit(const struct nlmsghdr *message)
{
    return netlink_exchange(NETLINK_ROUTE, message, message->nlmsg_len, NULL, NULL);
}

static int add_route(uint8_t type, uint32_t base, uint8_t bits, unsigned ifindex)
{
    struct nlmsghdr *route =
        request(RTM_NEWROUTE, UPSERT, struct rtmsg, .rtm_family = AF_INET, .rtm_dst_len = bits,
                .rtm_table = RT_TABLE_MAIN, .rtm_protocol = RTPROT_STATIC, .rtm_type = type,
                .rtm_scope = type == RTN_LOCAL ? RT_SCOPE_HOST : RT_SCOPE_LINK);

    mnl_attr_put_u32(route, RTA_DST, htonl(base));
    mnl_attr_put_u32(route, RTA_OIF, ifindex);
    return submit(route);
}

int link_claim_all_addresses(struct error *err)
{
    if (submit(request(RTM_SETLINK, 0, struct ifinfomsg, .ifi_index = LINK_LOOPBACK,
                       .ifi_flags = IFF_UP, .ifi_change = IFF_UP)) < 0 ||
        add_route(RTN_LOCAL, INADDR_ANY, 0, LINK_LOOPBACK) < 0)
        return error_sys(err, "cannot set up the loopback interface");
    return 0;
}

static int attach_tap(const char *name, int flags, struct error *err)
{
    struct ifreq tap = {.ifr_flags = (short)(IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | flags)};
    auto_close int fd = open(TUN_DEVICE, O_RDWR | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return error_sys(err, "cannot open " TUN_DEVICE);
    snprintf(tap.ifr_name, sizeof(tap.ifr_name), "%s", name);
    if (ioctl(fd, TUNSETIFF, &tap) < 0)
        return error_sys(err, "cannot open the TAP %s", name);
    return take_fd(&fd);
}

static int make_tap(const char *name, uid_t owner, struct error *err)
{
    auto_close int fd = attach_tap(name, IFF_TUN_EXCL, err);

    if (fd < 0)
        return -1;
    if (ioctl(fd, TUNSETOWNER, (unsigned long)owner) < 0 || ioctl(fd, TUNSETPERSIST, 1UL) < 0)
        return error_sys(err, "cannot hand over the TAP %s", name);
    return 0;
}

struct tap_order {
    const char *name;
    uid_t owner;
    struct error *err;
    int result;
};

static void *make_tap_apart(void *arg)
{
    struct tap_order *order = arg;

    if (close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_UNSHARE) < 0)
        order->result = error_sys(order->err, "cannot make a table of descriptors");
    else
        order->result = make_tap(order->name, order->owner, order->err);
    return NULL;
}

/*
 * A TAP takes one reader at a time. A child that another thread forked while it was open here would
 * keep its VMM out, so it is opened by a thread that shares no descriptors.
 */
int link_make_tap(const char *name, uid_t owner, struct error *err)
{
    struct tap_order order = {name, owner, err};
    pthread_t thread;

    if (!thread_start(&thread, "tap", make_tap_apart, &order))
        return error_set(err, HUTCH_ERR_NO_CAPACITY, "cannot start a thread");
    pthread_join(thread, NULL);
    return order.result;
}

int link_open_tap(const char *name, unsigned ifindex, struct error *err)
{
    auto_close int fd = attach_tap(name, 0, err);
    unsigned found;

    if (fd < 0 || link_find(name, &found, err) < 0)
        return -1;
    /* Had ours gone, the kernel would have made a bare one of that name. */
    if (found != ifindex)
        return error_set(err, HUTCH_ERR_INTERNAL, "the TAP %s has gone", name);
    return take_fd(&fd);
}

int link_lead_to_guest(unsigned ifindex, uint32_t address, struct error *err)
{
    struct nlmsghdr *link =
        request(RTM_SETLINK, 0, struct ifinfomsg, .ifi_index = (int)ifindex,
                .ifi_flags = IFF_UP | IFF_NOARP, .ifi_change = IFF_UP | IFF_NOARP);
    /* Unlike the entries that the kernel makes, it is outside the limit that the host shares. */
    struct nlmsghdr *neighbour = request(RTM_NEWNEIGH, UPSERT, struct ndmsg, .ndm_family = AF_INET,
                                         .ndm_ifindex = (int)ifindex, .ndm_state = NUD_PERMANENT);

    mnl_attr_put(link, IFLA_ADDRESS, ETH_ALEN, GUEST_MAC);
    mnl_attr_put_u32(link, IFLA_MTU, GUEST_MTU);
    mnl_attr_put_u32(neighbour, NDA_DST, htonl(address));
    mnl_attr_put(neighbour, NDA_LLADDR, ETH_ALEN, GUEST_MAC);
    if (submit(link) < 0 || submit(neighbour) < 0 ||
        add_route(RTN_UNICAST, address, 32, ifindex) < 0)
        return error_sys(err, "cannot bring a TAP up");
    return 0;
}

static int on_link(const struct nlmsghdr *message, void *arg)
{
    const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);

    *(unsigned *)arg = (unsigned)link->ifi_index;
    return MNL_CB_OK;
}

int link_find(const char *name, unsigned *ifindex, struct error *err)
{
    struct nlmsghdr *query = request(RTM_GETLINK, 0, struct ifinfomsg, .ifi_family = AF_UNSPEC);

    mnl_attr_put_strz(query, IFLA_IFNAME, name);
    if (netlink_exchange(NETLINK_ROUTE, query, query->nlmsg_len, on_link, ifindex) < 0)
        return error_sys(err, "cannot find the TAP %s", name);
    return 0;
}

int link_remove(unsigned ifindex, struct error *err)
{
    if (submit(request(RTM_DELLINK, 0, struct ifinfomsg, .ifi_index = (int)ifindex)) < 0 &&
        errno != ENODEV)
        return error_sys(err, "cannot remove a TAP");
    return 0;
}
