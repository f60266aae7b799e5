#include "rig.h"

#include "base/mem.h"

struct rig rig;

int rig_setup(void **state)
{
    rig = (struct rig){.loop = ev_loop_new(EVFLAG_AUTO)};
    return 0;
}

int rig_teardown(void **state)
{
    for (size_t i = 0; i < ARRAY_SIZE(rig.slots); i++)
        slot_fini(&rig.slots[i]);
    net_close(rig.net);
    ev_loop_destroy(rig.loop);
    return 0;
}

static void on_denial(struct slot *slot, const struct slot_denial *denial)
{
    rig.denial = *denial;
    rig.denials++;
    rig.skipped += denial->skipped;
}

void rig_make_slot(unsigned number)
{
    struct slot *slot = &rig.slots[number];

    slot_init(slot, rig.net, number);
    assert_ok(slot_create(slot, VMM_UID + number, &failure));
    slot->on_denial = on_denial;
    slot_watch(slot);
}

void rig_start(struct ranges opened)
{
    if (geteuid() != 0) {
        print_error("NOT TESTED: eBPF and network namespaces need root\n");
        skip();
    }
    rig.net =
        net_open(rig.loop, &(struct net_settings){opened, ARRAY_SIZE(rig.slots)}, -1, &failure);
    assert_ok(rig.net ? 0 : -1);
    for (unsigned i = 0; i < ARRAY_SIZE(rig.slots); i++)
        rig_make_slot(i);
}

static struct hutch_strings split(char *text, const char *words[POLICY_RULES_MAX])
{
    size_t count = 0;

    for (char *rest, *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        words[count++] = word;
    return (struct hutch_strings){.items = words, .count = count};
}

struct policy *rig_parse(const char *allow, const char *deny)
{
    auto_free char *allowed = mem_strdup(allow), *denied = mem_strdup(deny);
    const char *words[2][POLICY_RULES_MAX];

    return policy_parse(split(allowed, words[0]), split(denied, words[1]), &failure);
}

void rig_set_rules(struct slot *slot, const char *allow, const char *deny)
{
    struct policy *policy = rig_parse(allow, deny);

    assert_ok(policy ? slot_set_rules(slot, policy, &failure) : -1);
    policy_free(policy);
}

uint16_t checksum(const void *data, size_t size, uint32_t sum)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size; i++)
        sum += i % 2 ? bytes[i] : bytes[i] << 8;
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return htons((uint16_t)~sum);
}

static size_t transport_size(const struct packet *packet)
{
    return ntohs(packet->ip.tot_len) - sizeof(packet->ip);
}

uint32_t packet_pseudo_sum(const struct packet *packet)
{
    uint32_t from = ntohl(packet->ip.saddr), to = ntohl(packet->ip.daddr);

    if (packet->ip.protocol == IPPROTO_ICMP)
        return 0;
    return (from >> 16) + (from & 0xffff) + (to >> 16) + (to & 0xffff) + packet->ip.protocol +
           (uint32_t)transport_size(packet);
}

void packet_seal(struct packet *packet)
{
    uint16_t *check = packet->ip.protocol == IPPROTO_TCP ? &packet->tcp.check : &packet->udp.check;

    packet->ip.tot_len = htons((uint16_t)(packet->size - ETH_HLEN));
    *check = packet->ip.check = 0;
    packet->ip.check = checksum(&packet->ip, sizeof(packet->ip), 0);
    *check = checksum(packet->transport, transport_size(packet), packet_pseudo_sum(packet));
}

bool packet_is_sealed(const struct packet *packet)
{
    /* An unfinished checksum holds the pseudo-header's sum, for the receiver to trust. */
    uint16_t partial = ~checksum(NULL, 0, packet_pseudo_sum(packet));

    if (checksum(&packet->ip, sizeof(packet->ip), 0) != 0)
        return false;
    if (packet->virtio.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM)
        return memcmp(packet->transport + packet->virtio.csum_offset, &partial, 2) == 0;
    return checksum(packet->transport, transport_size(packet), packet_pseudo_sum(packet)) == 0;
}

static struct packet packet_to(uint32_t address, uint8_t protocol, size_t size)
{
    struct packet packet = {
        .ethernet = {GUEST_MAC, GUEST_MAC, htons(ETHERTYPE_IP)},
        .ip = {.version = 4, .ihl = 5, .ttl = 64, .protocol = protocol},
        .size = ETH_HLEN + sizeof(packet.ip) + size,
    };

    packet.ip.saddr = htonl(GUEST_ADDRESS);
    packet.ip.daddr = htonl(address);
    return packet;
}

struct packet packet_segment(uint32_t address, uint16_t port, uint8_t flags)
{
    struct packet packet = packet_to(address, IPPROTO_TCP, sizeof(packet.tcp));

    packet.tcp = (struct tcphdr){.th_sport = htons(GUEST_PORT),
                                 .th_dport = htons(port),
                                 .th_off = 5,
                                 .th_flags = flags,
                                 .th_win = htons(UINT16_MAX)};
    packet_seal(&packet);
    return packet;
}

struct packet packet_datagram(uint32_t address, uint16_t port, const char *text)
{
    size_t size = sizeof(struct udphdr) + strlen(text);
    struct packet packet = packet_to(address, IPPROTO_UDP, size);

    packet.udp = (struct udphdr){
        .source = htons(GUEST_PORT), .dest = htons(port), .len = htons((uint16_t)size)};
    memcpy(packet.transport + sizeof(packet.udp), text, size - sizeof(packet.udp));
    packet_seal(&packet);
    return packet;
}
