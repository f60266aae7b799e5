/*
 * UDP to and from the guest. A reply must seem to come from where the guest sent to, and the gate
 * can neither make a socket nor address a send; so it writes whole IP packets.
 */
#pragma once

#include "base/guest.h"

#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdbool.h>

#define DATAGRAM_MAX (GUEST_MTU - sizeof(struct iphdr) - sizeof(struct udphdr))

/* In the host's order. It has no padding, so it can be a key. */
struct datagram_path {
    uint32_t address;
    uint16_t port, guest_port;
};

struct datagram {
    uint32_t source;
    struct datagram_path path;
    size_t size;
    uint8_t data[DATAGRAM_MAX];
};

/* Reads from SLOT_UDP. It fails if nothing is there, or what was there was not whole. */
bool datagram_receive(int fd, struct datagram *datagram);

/* One that is longer than DATAGRAM_MAX, or finds no room, is dropped. */
void datagram_send(struct datagram_path path, const void *data, size_t size);
