/*
 * The tc programs on every TAP. from_guest() judges a frame, swaps the address that all guests
 * share for the slot's own, and leaves a mark for nftables to act on. to_guest() swaps it back.
 *
 * The guest chooses how its frames are laid out in memory and whether their checksums are finished.
 * So headers are gathered before they are read, and TCP's and UDP's checksums are left to a helper.
 *
 * Neither program keeps state for a flow. A TCP segment without SYN is left to the kernel, which
 * has a socket for it or resets it: so a pin can go while a download that it let in carries on.
 */
#include "filter.h"

#include "base/guest.h"

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define DNS_PORT 53
#define IP_MORE_FRAGMENTS 0x2000
#define IP_FRAGMENT_OFFSET 0x1fff
#define ICMP_UNREACHABLE 3
#define ICMP_HEADER_SIZE 8
#define REPORT_COST_NS (1000000000ULL / FILTER_REPORTS_PER_S)

/* Offsets in a frame. */
#define IP_AT ETH_HLEN
#define TRANSPORT_AT (IP_AT + sizeof(struct iphdr))
#define QUOTED_IP_AT (TRANSPORT_AT + ICMP_HEADER_SIZE)
#define HEADERS_SIZE (QUOTED_IP_AT + sizeof(struct iphdr))

/* The daemon gives it a size. An entry takes memory only once it is made. */
#define HASH_MAP(key_type, value_type)                                                             \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_HASH);                                                           \
        __uint(map_flags, BPF_F_NO_PREALLOC);                                                      \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
    }

HASH_MAP(__u32, struct filter_slot) slots SEC(".maps");
HASH_MAP(__u32, struct filter_rules) rules SEC(".maps");
HASH_MAP(struct filter_pin_key, struct filter_pin) pins SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 256 << 10);
} reports SEC(".maps");

/* Set before loading. */
const volatile struct filter_range ranges[FILTER_RANGES_MAX];
const volatile __u32 range_count;
const volatile bool first_byte_has_range[256]; /* which spares most addresses the search */

/* NULL if the frame ends too soon. It is good until a helper changes the frame. */
static __always_inline void *header_at(struct __sk_buff *skb, __u32 offset, __u32 size)
{
    /* Without `volatile` and the barrier, clang finds short cuts that the verifier refuses. */
    const volatile struct __sk_buff *frame = skb;
    __u8 *header = (__u8 *)(long)frame->data + offset;

    if (header + size > (__u8 *)(long)frame->data_end)
        header = NULL;
    barrier_var(header);
    return header;
}

static __always_inline void gather_headers(struct __sk_buff *skb)
{
    __u32 size = skb->len < HEADERS_SIZE ? skb->len : HEADERS_SIZE;

    if (!header_at(skb, 0, size))
        bpf_skb_pull_data(skb, size);
}

static __always_inline bool is_guest_mac(const __u8 mac[ETH_ALEN])
{
    const __u16 *have = (const __u16 *)mac, *want = (const __u16 *)GUEST_MAC;

    return have[0] == want[0] && have[1] == want[1] && have[2] == want[2];
}

static __always_inline enum filter_verdict read_transport(struct __sk_buff *skb, __u32 size,
                                                          struct filter_flow *flow, bool *is_new)
{
    if (flow->protocol == IPPROTO_TCP) {
        const struct tcphdr *tcp = header_at(skb, TRANSPORT_AT, sizeof(*tcp));

        if (!tcp || size < sizeof(*tcp))
            return FILTER_MALFORMED;
        flow->port = bpf_ntohs(tcp->dest);
        *is_new = tcp->syn;
    } else if (flow->protocol == IPPROTO_UDP) {
        const struct udphdr *udp = header_at(skb, TRANSPORT_AT, sizeof(*udp));

        if (!udp || size < sizeof(*udp))
            return FILTER_MALFORMED;
        flow->port = bpf_ntohs(udp->dest);
    } else {
        return FILTER_PROTOCOL;
    }
    return FILTER_PASS;
}

/* Passes only whole, plain TCP and UDP from the guest's own address. */
static __always_inline enum filter_verdict judge_form(struct __sk_buff *skb,
                                                      struct filter_flow *flow, bool *is_new)
{
    const struct ethhdr *ethernet = header_at(skb, 0, sizeof(*ethernet));
    const struct iphdr *ip = header_at(skb, IP_AT, sizeof(*ip));
    __u32 size;

    if (!ethernet)
        return FILTER_MALFORMED;
    if (skb->vlan_present || ethernet->h_proto == bpf_htons(ETH_P_8021Q) ||
        ethernet->h_proto == bpf_htons(ETH_P_8021AD))
        return FILTER_VLAN;
    if (ethernet->h_proto != bpf_htons(ETH_P_IP))
        return FILTER_NOT_IPV4;
    if (!ip || ip->version != 4 || ip->ihl < 5)
        return FILTER_MALFORMED;
    size = bpf_ntohs(ip->tot_len);
    if (size < sizeof(*ip) || IP_AT + size > skb->len)
        return FILTER_MALFORMED;

    flow->protocol = ip->protocol;
    flow->address = bpf_ntohl(ip->daddr);
    if (!is_guest_mac(ethernet->h_source) || !is_guest_mac(ethernet->h_dest))
        return FILTER_FORGED_MAC;
    if (ip->saddr != bpf_htonl(GUEST_ADDRESS))
        return FILTER_FORGED_SOURCE;
    if (ip->ihl > 5)
        return FILTER_OPTIONS;
    if (ip->frag_off & bpf_htons(IP_MORE_FRAGMENTS | IP_FRAGMENT_OFFSET))
        return FILTER_FRAGMENT;
    return read_transport(skb, size - sizeof(*ip), flow, is_new);
}

static __always_inline bool is_refused(__u32 address)
{
    if (!first_byte_has_range[address >> 24])
        return false;
    for (__u32 i = 0; i < range_count && i < FILTER_RANGES_MAX; i++)
        if ((address & ranges[i].mask) == ranges[i].base)
            return ranges[i].refused;
    return false;
}

struct search {
    const struct filter_rules *rules;
    const struct filter_flow *flow;
    bool found, deny;
};

/* Returns 1 to end the loop. The index is as wide as its register, for the verifier's sake. */
static long try_rule(__u64 index, struct search *search)
{
    const struct filter_flow *flow = search->flow;
    const struct filter_rule *rule;

    if (index >= FILTER_RULES_MAX)
        return 1;
    rule = &search->rules->items[index];
    if ((flow->address & rule->mask) != rule->base || (rule->port && rule->port != flow->port) ||
        !(rule->protocols & (flow->protocol == IPPROTO_TCP ? FILTER_TCP : FILTER_UDP)))
        return 0;
    search->found = true;
    search->deny = rule->deny;
    return 1;
}

static __always_inline bool is_pinned(__u32 ifindex, const struct filter_flow *flow)
{
    struct filter_pin_key key = {ifindex, flow->address};
    const struct filter_pin *pin = bpf_map_lookup_elem(&pins, &key);

    if (!pin || flow->protocol != IPPROTO_TCP)
        return false;
    for (int i = 0; i < FILTER_PORTS_MAX && pin->ports[i]; i++)
        if (pin->ports[i] == flow->port)
            return true;
    return false;
}

static __always_inline enum filter_verdict judge_flow(__u32 ifindex, const struct filter_flow *flow,
                                                      bool is_new)
{
    struct search search = {.flow = flow};

    if (flow->address == GUEST_GATEWAY && flow->port == DNS_PORT)
        return FILTER_PASS;
    if (is_new && is_refused(flow->address))
        return FILTER_REFUSED_RANGE;
    search.rules = bpf_map_lookup_elem(&rules, &ifindex);
    if (!search.rules)
        return FILTER_NO_RULE;
    if (!is_new)
        return FILTER_PASS;

    bpf_loop(search.rules->count, try_rule, &search, 0);
    if (search.found)
        return search.deny ? FILTER_NO_RULE : FILTER_PASS;
    return is_pinned(ifindex, flow) ? FILTER_PASS : FILTER_NO_RULE;
}

/* A token bucket in one word. Two CPUs that race here get a report for free, and no more. */
static __always_inline bool may_report(struct filter_slot *slot)
{
    __u64 now = bpf_ktime_get_ns();
    __u64 paid = (slot->reports_paid_ns > now ? slot->reports_paid_ns : now) + REPORT_COST_NS;

    if (paid > now + FILTER_REPORTS_BURST * REPORT_COST_NS)
        return false;
    slot->reports_paid_ns = paid;
    return true;
}

static __always_inline void refuse(struct filter_slot *slot, __u32 ifindex,
                                   enum filter_verdict verdict, const struct filter_flow *flow)
{
    __u64 serial = __sync_fetch_and_add(&slot->refused_packets, 1) + 1;
    struct filter_report *report;

    if (!may_report(slot))
        return;
    report = bpf_ringbuf_reserve(&reports, sizeof(*report), 0);
    if (!report)
        return;
    *report = (struct filter_report){serial, ifindex, verdict, *flow};
    bpf_ringbuf_submit(report, 0);
}

/* Changes one of the header's addresses, and its checksum as RFC 1624 has it. */
static __always_inline void swap_address(struct iphdr *ip, __be32 *address, __be32 to)
{
    __u32 gone = ~*address;
    __u32 sum = (__u16)~ip->check + (gone >> 16) + (gone & 0xffff) + (to >> 16) + (to & 0xffff);

    sum = (sum >> 16) + (sum & 0xffff);
    ip->check = ~(sum + (sum >> 16));
    *address = to;
}

/* TCP's and UDP's checksums cover the addresses too. A datagram that has none is left so. */
static __always_inline bool mend_transport(struct __sk_buff *skb, __u8 protocol, __be32 from,
                                           __be32 to)
{
    const __u64 flags = BPF_F_PSEUDO_HDR | sizeof(to);

    if (protocol == IPPROTO_TCP)
        return !bpf_l4_csum_replace(skb, TRANSPORT_AT + offsetof(struct tcphdr, check), from, to,
                                    flags);
    return !bpf_l4_csum_replace(skb, TRANSPORT_AT + offsetof(struct udphdr, check), from, to,
                                flags | BPF_F_MARK_MANGLED_0);
}

SEC("tc")
int from_guest(struct __sk_buff *skb)
{
    __u32 ifindex = skb->ifindex;
    struct filter_slot *slot = bpf_map_lookup_elem(&slots, &ifindex);
    struct filter_flow flow = {};
    enum filter_verdict verdict;
    bool is_new = true;
    struct iphdr *ip;

    if (!slot)
        return TC_ACT_SHOT;
    gather_headers(skb);
    verdict = judge_form(skb, &flow, &is_new);
    if (verdict == FILTER_PASS)
        verdict = judge_flow(ifindex, &flow, is_new);
    if (verdict == FILTER_PASS)
        __sync_fetch_and_add(&slot->sent_bytes, skb->len);
    else
        refuse(slot, ifindex, verdict, &flow);

    /* What is to be rejected is translated too, or the answer would not find its way back. */
    ip = header_at(skb, IP_AT, sizeof(*ip));
    if (!ip || verdict > FILTER_REFUSED_RANGE)
        return TC_ACT_SHOT;
    swap_address(ip, &ip->saddr, bpf_htonl(slot->address));
    if (!mend_transport(skb, flow.protocol, bpf_htonl(GUEST_ADDRESS), ip->saddr))
        return TC_ACT_SHOT;
    skb->mark = (verdict == FILTER_PASS ? FILTER_MARK_PASS : FILTER_MARK_REJECT) |
                (slot->address & FILTER_MARK_SLOT);
    return TC_ACT_UNSPEC;
}

/*
 * The guest finds the socket that an ICMP error is about by the header that it quotes. That header
 * sums to the same before and after, so ICMP's own checksum holds.
 */
static __always_inline bool mend_quote(struct __sk_buff *skb, __be32 from, __be32 to)
{
    const __u8 *type = header_at(skb, TRANSPORT_AT, sizeof(*type));
    struct iphdr *quoted = header_at(skb, QUOTED_IP_AT, sizeof(*quoted));

    if (!type || *type != ICMP_UNREACHABLE || !quoted || quoted->saddr != from)
        return false;
    swap_address(quoted, &quoted->saddr, to);
    return true;
}

static __always_inline bool mend_payload(struct __sk_buff *skb, const struct iphdr *ip, __be32 from,
                                         __be32 to)
{
    /* A gate cuts a long datagram into fragments, and only the first has a header. */
    if (ip->frag_off & bpf_htons(IP_FRAGMENT_OFFSET))
        return true;
    if (ip->protocol == IPPROTO_TCP || ip->protocol == IPPROTO_UDP)
        return mend_transport(skb, ip->protocol, from, to);
    return ip->protocol == IPPROTO_ICMP && mend_quote(skb, from, to);
}

SEC("tc")
int to_guest(struct __sk_buff *skb)
{
    const __be32 to = bpf_htonl(GUEST_ADDRESS);
    __u32 ifindex = skb->ifindex;
    struct filter_slot *slot = bpf_map_lookup_elem(&slots, &ifindex);
    struct iphdr *ip;
    __be32 from;

    /* IP_PKTINFO can steer a bound socket's packet to any interface, but not change its mark. */
    if (!slot || (skb->mark ^ slot->address) & FILTER_MARK_SLOT)
        return TC_ACT_SHOT;
    gather_headers(skb);
    ip = header_at(skb, IP_AT, sizeof(*ip));
    from = bpf_htonl(slot->address);
    if (!ip || skb->protocol != bpf_htons(ETH_P_IP) || ip->ihl != 5 || ip->daddr != from)
        return TC_ACT_SHOT;
    swap_address(ip, &ip->daddr, to);
    if (!mend_payload(skb, ip, from, to))
        return TC_ACT_SHOT;
    __sync_fetch_and_add(&slot->received_bytes, skb->len);
    return TC_ACT_UNSPEC;
}
