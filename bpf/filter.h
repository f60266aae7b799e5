/* What the eBPF programs and the daemon share. Addresses and ports are in the host's order. */
#pragma once

#include <linux/types.h>

#define FILTER_RANGES_MAX 96
#define FILTER_RULES_MAX 512
#define FILTER_PORTS_MAX 32

/* For each slot. What goes past this is only counted. */
#define FILTER_REPORTS_PER_S 20
#define FILTER_REPORTS_BURST 50

/*
 * A packet's mark is one of these bits and the low half of its slot's address. The kernel's replies
 * take the mark of what they answer, and a slot's sockets have the mark of what passes.
 */
#define FILTER_MARK_PASS 0x10000
#define FILTER_MARK_REJECT 0x20000
#define FILTER_MARK_SLOT 0xffff

enum filter_verdict {
    FILTER_PASS,

    /* The guest is told of these at once, */
    FILTER_NO_RULE,
    FILTER_REFUSED_RANGE,

    /* and these are dropped without a word. */
    FILTER_FORGED_MAC,
    FILTER_FORGED_SOURCE,
    FILTER_VLAN,
    FILTER_NOT_IPV4,
    FILTER_MALFORMED,
    FILTER_OPTIONS,
    FILTER_FRAGMENT,
    FILTER_PROTOCOL,
    FILTER_VERDICTS,
};

/* By interface index. A TAP that has none passes nothing, either way. */
struct filter_slot {
    __u32 address;
    __u64 sent_bytes, received_bytes, refused_packets;
    __u64 reports_paid_ns; /* when the rate will have caught up with the reports so far */
};

/* The first range that covers an address decides. What none covers is left to the rules. */
struct filter_range {
    __u32 base, mask;
    __u32 refused;
};

#define FILTER_TCP 1
#define FILTER_UDP 2

struct filter_rule {
    __u32 base, mask;
    __u16 port; /* 0 is every port */
    __u8 protocols;
    __u8 deny;
};

/* By interface index. The first rule that matches decides; if none does, a pin may. */
struct filter_rules {
    __u32 count;
    struct filter_rule items[FILTER_RULES_MAX];
};

struct filter_pin_key {
    __u32 ifindex, address;
};

struct filter_pin {
    __u16 ports[FILTER_PORTS_MAX]; /* up to the first 0 */
};

/* As far as the packet could be read; the rest is 0. */
struct filter_flow {
    __u32 address;
    __u16 port;
    __u8 protocol;
};

struct filter_report {
    __u64 serial; /* `refused_packets`, with this one counted */
    __u32 ifindex;
    __u32 verdict;
    struct filter_flow flow;
};
