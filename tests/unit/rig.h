/* A slots' namespace of the test's own, and packets such as a guest would send into it. */
#pragma once

#include "unit.h"

#include "base/guest.h"
#include "net/net_internal.h"

#include <linux/virtio_net.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#define IP(a, b, c, d) ((uint32_t)(a) << 24 | (b) << 16 | (c) << 8 | (d))
#define SERVER IP(198, 51, 100, 7)
#define GUEST_PORT 40000
#define VMM_UID 61000 /* owns the first slot's TAP; the next one up owns the second's */

struct rig {
    struct ev_loop *loop;
    struct net *net;
    struct slot slots[2];
    struct slot_denial denial; /* the latest, of any slot */
    unsigned denials, skipped;
};

extern struct rig rig;

/* A test that has `rig` to itself, with both slots watched. Without root it is skipped. */
#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)
int rig_setup(void **state);
int rig_teardown(void **state);

/* The first thing that such a test does. */
void rig_start(struct ranges opened);

void rig_make_slot(unsigned number);

/* Each list is of rules with spaces between them. */
struct policy *rig_parse(const char *allow, const char *deny);
void rig_set_rules(struct slot *slot, const char *allow, const char *deny);

/* As it is on a TAP. */
struct packet {
    struct virtio_net_hdr virtio;
    struct ether_header ethernet;
    struct iphdr ip;
    union {
        struct tcphdr tcp;
        struct udphdr udp;
        struct {
            struct icmphdr icmp;
            struct iphdr quoted_ip;
            struct udphdr quoted_udp;
        };
        uint8_t transport[16 * KiB];
    };
    size_t size; /* from `ethernet` on */
};

/* These are from the guest's GUEST_PORT, and sealed. */
struct packet packet_segment(uint32_t address, uint16_t port, uint8_t flags);
struct packet packet_datagram(uint32_t address, uint16_t port, const char *text);

/* Works out the checksums again. */
void packet_seal(struct packet *packet);

/* The Internet checksum, which is 0 over bytes that include the right one. */
uint16_t checksum(const void *data, size_t size, uint32_t sum);
uint32_t packet_pseudo_sum(const struct packet *packet);
bool packet_is_sealed(const struct packet *packet);
