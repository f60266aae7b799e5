/*
 * Each socket is bound to the TAP's index, and so is every connection that comes of it. Whatever
 * outlives a slot, in TIME_WAIT or in a gate that has yet to exit, can therefore neither match a
 * packet of the next slot with that address nor send it one.
 */
#include "net/sockets.h"

#include "bpf/filter.h"

#include <netinet/in.h>

#define BACKLOG 256
#define DATAGRAM_BUFFER_SIZE (128 * KiB) /* the kernel doubles it */

static int set(int fd, int level, int name, uint32_t value)
{
    return setsockopt(fd, level, name, &value, sizeof(value));
}

static int open_on_tap(struct slot *slot, enum slot_socket which, int type, int protocol)
{
    int fd = slot->sockets[which] = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);

    if (fd < 0 || set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, slot->ifindex) < 0 ||
        set(fd, SOL_SOCKET, SO_MARK, FILTER_MARK_PASS | (slot->address & FILTER_MARK_SLOT)) < 0)
        return -1;
    return fd;
}

/* Binds where the wall sends the slot's packets. The gate of a daemon that died may be there yet.
 */
static int intercept(const struct slot *slot, int fd)
{
    struct sockaddr_in gate = {.sin_family = AF_INET,
                               .sin_port = htons((uint16_t)slot->address),
                               .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};

    if (set(fd, SOL_IP, IP_TRANSPARENT, true) < 0 || set(fd, SOL_SOCKET, SO_REUSEPORT, true) < 0)
        return -1;
    return bind(fd, (struct sockaddr *)&gate, sizeof(gate));
}

static int open_tcp(struct slot *slot)
{
    int fd = open_on_tap(slot, SLOT_TCP, SOCK_STREAM, IPPROTO_TCP);

    return fd < 0 || intercept(slot, fd) < 0 ? -1 : listen(fd, BACKLOG);
}

static int open_udp(struct slot *slot)
{
    int fd = open_on_tap(slot, SLOT_UDP, SOCK_DGRAM, IPPROTO_UDP);

    if (fd < 0 || set(fd, SOL_IP, IP_RECVORIGDSTADDR, true) < 0 ||
        set(fd, SOL_SOCKET, SO_RCVBUFFORCE, DATAGRAM_BUFFER_SIZE) < 0)
        return -1;
    return intercept(slot, fd);
}

static int open_raw(struct slot *slot)
{
    struct sockaddr_in guest = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(slot->address)};
    int fd = open_on_tap(slot, SLOT_RAW, SOCK_RAW, IPPROTO_RAW);

    /* tproxy turns reassembly on, which would hold a gate's fragments in memory that all share. */
    if (fd < 0 || set(fd, SOL_IP, IP_NODEFRAG, true) < 0 ||
        set(fd, SOL_SOCKET, SO_SNDBUFFORCE, DATAGRAM_BUFFER_SIZE) < 0)
        return -1;
    return connect(fd, (struct sockaddr *)&guest, sizeof(guest));
}

int sockets_open(struct slot *slot, struct error *err)
{
    if (open_tcp(slot) < 0 || open_udp(slot) < 0 || open_raw(slot) < 0)
        return error_sys(err, "cannot make the gate's sockets on %s", slot->tap);
    return 0;
}

void sockets_close(struct slot *slot)
{
    for (int i = 0; i < SLOT_SOCKETS; i++)
        fd_close(&slot->sockets[i]);
}
