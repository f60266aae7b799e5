#include "agent/network.h"

#include "agent/boot.h"
#include "agent/rootfs.h"
#include "base/fs.h"
#include "base/guest.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <string.h>
#include <sys/ioctl.h>

#define WIRE "eth0"
#define NETMASK (UINT32_MAX << (32 - GUEST_PREFIX_BITS))

static struct sockaddr ipv4(uint32_t address)
{
    union {
        struct sockaddr_in in;
        struct sockaddr any;
    } both = {.in = {.sin_family = AF_INET, .sin_addr = {htonl(address)}}};

    return both.any;
}

static bool wire_exists(void *arg)
{
    return access("/sys/class/net/" WIRE, F_OK) == 0;
}

/*
 * With no IPv6 address or route, the guest sends nothing unasked, and a program that tries IPv6
 * first is refused at once. Loopback keeps its ::1.
 */
static int disable_ipv6(struct error *err)
{
    if (fs_tell("/proc/sys/net/ipv6/conf/" WIRE "/disable_ipv6", "1", err) < 0)
        return err->errnum == ENOENT ? 0 : -1;
    return 0;
}

/* Without ARP, frames go to the interface's own MAC, which is also that of the other end. */
static int configure(int fd, struct error *err)
{
    const struct {
        unsigned long call;
        struct ifreq request;
    } steps[] = {
        {SIOCSIFADDR, {.ifr_name = WIRE, .ifr_addr = ipv4(GUEST_ADDRESS)}},
        {SIOCSIFNETMASK, {.ifr_name = WIRE, .ifr_netmask = ipv4(NETMASK)}},
        {SIOCSIFMTU, {.ifr_name = WIRE, .ifr_mtu = GUEST_MTU}},
        {SIOCSIFFLAGS, {.ifr_name = WIRE, .ifr_flags = IFF_UP | IFF_NOARP}},
    };
    struct rtentry route = {
        .rt_dst = ipv4(INADDR_ANY),
        .rt_genmask = ipv4(INADDR_ANY),
        .rt_gateway = ipv4(GUEST_GATEWAY),
        .rt_flags = RTF_UP | RTF_GATEWAY,
    };

    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        struct ifreq request = steps[i].request;

        if (ioctl(fd, steps[i].call, &request) < 0)
            return error_sys(err, "cannot bring up " WIRE);
    }
    return ioctl(fd, SIOCADDRT, &route) < 0 ? error_sys(err, "cannot add the default route") : 0;
}

static int name_resolver(struct error *err)
{
    auto_buf struct buf text = {0};

    buf_printf(&text, "nameserver %s\n", inet_ntoa((struct in_addr){htonl(GUEST_GATEWAY)}));
    return rootfs_put_file("/etc/resolv.conf", buf_text(&text), err);
}

int network_raise(struct error *err)
{
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};

    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0)
        return error_sys(err, "cannot bring up the loopback interface");
    if (!boot_await(wire_exists, NULL))
        return error_set(err, HUTCH_ERR_NOT_FOUND, "there is no virtio network device");
    if (disable_ipv6(err) < 0 || configure(fd, err) < 0)
        return -1;
    return rootfs_is_used() ? 0 : name_resolver(err);
}
