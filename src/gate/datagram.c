#include "gate/datagram.h"

#include "gate/gate.h"

#include <sys/socket.h>

struct packet {
    struct iphdr ip;
    struct udphdr udp;
    uint8_t data[DATAGRAM_MAX];
};

bool datagram_receive(int fd, struct datagram *datagram)
{
    struct sockaddr_in from, to;
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof to)];
    } control;
    struct msghdr message = {
        .msg_name = &from,
        .msg_namelen = sizeof from,
        .msg_iov = &(struct iovec){datagram->data, sizeof datagram->data},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };
    ssize_t size = recvmsg(fd, &message, 0);
    struct cmsghdr *header = size < 0 ? NULL : CMSG_FIRSTHDR(&message);

    if (!header || header->cmsg_type != IP_ORIGDSTADDR || message.msg_flags & MSG_TRUNC)
        return false;
    memcpy(&to, CMSG_DATA(header), sizeof to);
    datagram->source = ntohl(from.sin_addr.s_addr);
    datagram->path =
        (struct datagram_path){ntohl(to.sin_addr.s_addr), ntohs(to.sin_port), ntohs(from.sin_port)};
    datagram->size = (size_t)size;
    return true;
}

/* RFC 1071, in network order. It is never 0, which to UDP would mean that there is none. */
static uint16_t checksum(uint32_t sum, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        sum += (uint32_t)((const uint8_t *)data)[i] << (i % 2 ? 0 : 8);
    return htons((uint16_t)(0xffff - sum % 0xffff));
}

void datagram_send(struct datagram_path path, const void *data, size_t size)
{
    const size_t addresses_at = offsetof(struct iphdr, saddr);
    uint16_t udp_size = (uint16_t)(sizeof(struct udphdr) + size);
    size_t total = sizeof(struct iphdr) + udp_size;
    struct packet packet;

    if (size > DATAGRAM_MAX)
        return;
    packet.ip = (struct iphdr){
        .version = IPVERSION,
        .ihl = sizeof packet.ip / 4,
        .tot_len = htons((uint16_t)total),
        .frag_off = htons(IP_DF),
        .ttl = IPDEFTTL,
        .protocol = IPPROTO_UDP,
        .saddr = htonl(path.address),
        .daddr = htonl(gate.guest_address),
    };
    packet.udp = (struct udphdr){
        .source = htons(path.port), .dest = htons(path.guest_port), .len = htons(udp_size)};
    memcpy(packet.data, data, size);

    packet.ip.check = checksum(0, &packet.ip, sizeof packet.ip);
    /* The addresses, which UDP's sum covers too, lie just before its header. */
    packet.udp.check =
        checksum(IPPROTO_UDP + udp_size, (uint8_t *)&packet + addresses_at, total - addresses_at);
    (void)!write(gate.raw_fd, &packet, total);
}
