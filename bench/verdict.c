/*
 * bench-verdict
 *
 * Prints what the eBPF program takes to pass a SYN to a pinned address, in nanoseconds: the median
 * over all of the pins in the map. No packet is sent.
 *
 * The kernel repeats a test run on the packet that the last run rewrote, which would then be
 * dropped for its source. So each slot is given the guest's own address to rewrite to: the same
 * work, with no effect. The slots' counters then show that every run passed.
 */
#include "base/guest.h"
#include "net/namespace.h"
#include "net/net_internal.h"

#include <bpf/bpf.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <stdio.h>

#define SLOTS 20
#define PINS_EACH 500
#define REPEATS 100
#define FIRST_PIN 0xcb000000 /* 203.0.0.0 */
#define PORT 443

struct __attribute__((packed)) syn {
    struct ether_header ethernet;
    struct iphdr ip;
    struct tcphdr tcp;
};

static struct slot slots[SLOTS];
static uint32_t samples_ns[SLOTS * PINS_EACH];

static int fill(struct slot *slot, const struct policy *policy, struct error *err)
{
    const struct filter *filter = &slot->net->filter;

    if (slot_create(slot, 0, err) < 0)
        return -1;
    filter_remove_slot(filter, slot->ifindex);
    if (filter_add_slot(filter, slot->ifindex, GUEST_ADDRESS, err) < 0)
        return -1;
    for (uint32_t i = 0; i < PINS_EACH; i++)
        if (slot_pin(slot, FIRST_PIN + i, (uint16_t[]){80, PORT}, 2, err) < 0)
            return -1;
    return slot_set_rules(slot, policy, err);
}

static int time_pin(const struct slot *slot, uint32_t address, uint32_t *ns, struct error *err)
{
    struct syn syn = {
        .ethernet = {GUEST_MAC, GUEST_MAC, htons(ETHERTYPE_IP)},
        .ip = {.version = 4,
               .ihl = 5,
               .tot_len = htons(sizeof(syn) - ETH_HLEN),
               .protocol = IPPROTO_TCP,
               .saddr = htonl(GUEST_ADDRESS),
               .daddr = htonl(address)},
        .tcp = {.th_dport = htons(PORT), .th_off = 5, .th_flags = TH_SYN},
    };
    struct __sk_buff skb = {.ifindex = slot->ifindex};
    LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = &syn, .data_size_in = sizeof(syn),
                .ctx_in = &skb, .ctx_size_in = sizeof(skb), .repeat = REPEATS);

    if (bpf_prog_test_run_opts(slot->net->filter.from_guest, &run) < 0)
        return error_sys(err, "cannot run the program");
    *ns = run.duration;
    return 0;
}

static int time_all(void *arg, struct error *err)
{
    uint32_t *sample = samples_ns;

    for (const struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        for (uint32_t i = 0; i < PINS_EACH; i++)
            if (time_pin(slot, FIRST_PIN + i, sample++, err) < 0)
                return -1;
        if (slot_read_counters(slot).sent_bytes != sizeof(struct syn) * PINS_EACH * REPEATS)
            return error_set(err, HUTCH_ERR_INTERNAL, "not every SYN was passed");
    }
    return 0;
}

static int measure(struct net *net, struct error *err)
{
    struct hutch_strings allow = {.items = (const char *[]){"*.example.com"}, .count = 1};
    struct policy *policy = policy_parse(allow, (struct hutch_strings){0}, err);
    int result = policy ? 0 : -1;

    for (unsigned i = 0; i < SLOTS && result == 0; i++) {
        slot_init(&slots[i], net, i);
        result = fill(&slots[i], policy, err);
    }
    if (result == 0)
        result = namespace_run(net_fd(net), time_all, NULL, err);
    for (unsigned i = 0; i < SLOTS; i++)
        slot_fini(&slots[i]);
    policy_free(policy);
    net_close(net);
    return result;
}

static int compare(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;

    return (left > right) - (left < right);
}

int main(void)
{
    struct error err;
    struct net *net = net_open(NULL, &(struct net_settings){.slots = SLOTS}, -1, &err);

    if (!net || measure(net, &err) < 0) {
        fprintf(stderr, "bench-verdict: %s\n", err.message);
        return 1;
    }
    qsort(samples_ns, ARRAY_SIZE(samples_ns), sizeof(*samples_ns), compare);
    printf("%u\n", samples_ns[ARRAY_SIZE(samples_ns) / 2]);
    return 0;
}
