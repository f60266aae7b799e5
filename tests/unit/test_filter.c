/* The eBPF programs' verdicts, by BPF_PROG_TEST_RUN: no packet here goes anywhere. */
#include "rig.h"

#include "base/clock.h"
#include "net/namespace.h"

#include <bpf/bpf.h>
#include <linux/pkt_cls.h>

#define NOTHING_OPENED ((struct ranges){0})

enum fate { DROPPED, REJECTED, PASSED };

static struct slot *const slot = &rig.slots[0], *const other = &rig.slots[1];

struct trial {
    int program;
    struct bpf_test_run_opts options;
};

static int run_trial(void *arg, struct error *err)
{
    struct trial *trial = arg;

    if (bpf_prog_test_run_opts(trial->program, &trial->options) < 0)
        return error_sys(err, "cannot run the program");
    return 0;
}

/* Returns whether the program let the packet by. It may change the packet and the mark. */
static bool run(int program, unsigned ifindex, struct packet *packet, uint32_t *mark)
{
    struct __sk_buff skb = {.ifindex = ifindex, .mark = *mark};
    struct trial trial = {program,
                          {.sz = sizeof(trial.options),
                           .data_in = &packet->ethernet,
                           .data_out = &packet->ethernet,
                           .data_size_in = (uint32_t)packet->size,
                           .data_size_out = (uint32_t)packet->size,
                           .ctx_in = &skb,
                           .ctx_out = &skb,
                           .ctx_size_in = sizeof(skb),
                           .ctx_size_out = sizeof(skb)}};

    assert_ok(namespace_run(net_fd(rig.net), run_trial, &trial, &failure));
    *mark = skb.mark;
    require(trial.options.retval == TC_ACT_SHOT || (int)trial.options.retval == TC_ACT_UNSPEC);
    return trial.options.retval != TC_ACT_SHOT;
}

static enum fate fate_of(const struct slot *from, struct packet packet)
{
    uint32_t mark = 0;

    if (!run(rig.net->filter.from_guest, from->ifindex, &packet, &mark))
        return DROPPED;
    assert_int_equal(ntohl(packet.ip.saddr), from->address);
    assert_true(packet_is_sealed(&packet));
    mark ^= from->address & FILTER_MARK_SLOT;
    require(mark == FILTER_MARK_PASS || mark == FILTER_MARK_REJECT);
    return mark == FILTER_MARK_PASS ? PASSED : REJECTED;
}

static bool passes(const struct slot *from, uint32_t address, uint16_t port, bool udp)
{
    enum fate fate = fate_of(from, udp ? packet_datagram(address, port, "?")
                                       : packet_segment(address, port, TH_SYN));

    assert_int_not_equal(fate, DROPPED);
    return fate == PASSED;
}

#define tcp_passes(from, address, port) passes(from, address, port, false)
#define udp_passes(from, address, port) passes(from, address, port, true)

static void pin(struct slot *on, uint32_t address, uint16_t port)
{
    assert_ok(slot_pin(on, address, &port, 1, &failure));
}

static void a_new_slot_passes_only_its_own_resolver(void **state)
{
    rig_start(NOTHING_OPENED);
    assert_true(udp_passes(slot, GUEST_GATEWAY, 53) && tcp_passes(slot, GUEST_GATEWAY, 53));
    assert_false(udp_passes(slot, SERVER, 53) || tcp_passes(slot, SERVER, 53));
    assert_false(udp_passes(slot, GUEST_GATEWAY, 54) || tcp_passes(slot, GUEST_GATEWAY, 853));

    pin(slot, SERVER, 443);
    assert_false(tcp_passes(slot, SERVER, 443));
    assert_int_equal(fate_of(slot, packet_segment(SERVER, 443, TH_ACK)), REJECTED);
    rig_set_rules(slot, "", "");
    assert_true(tcp_passes(slot, SERVER, 443));
    assert_ok(slot_set_rules(slot, NULL, &failure));
    assert_false(tcp_passes(slot, SERVER, 443));
}

static void a_pin_is_for_one_slot_one_address_and_its_tcp_ports(void **state)
{
    uint16_t ports[POLICY_PORTS_MAX + 1];

    rig_start(NOTHING_OPENED);
    rig_set_rules(slot, "example.com", "");
    rig_set_rules(other, "example.com", "");
    for (size_t i = 0; i < ARRAY_SIZE(ports); i++)
        ports[i] = (uint16_t)(1000 + i);
    assert_ok(slot_pin(slot, SERVER, ports, POLICY_PORTS_MAX, &failure));
    for (size_t i = 0; i < ARRAY_SIZE(ports); i++)
        assert_int_equal(tcp_passes(slot, SERVER, ports[i]), i < POLICY_PORTS_MAX);
    assert_false(udp_passes(slot, SERVER, 1000));
    assert_false(tcp_passes(slot, SERVER + 1, 1000));
    assert_false(tcp_passes(other, SERVER, 1000));

    pin(slot, SERVER, 443);
    assert_true(tcp_passes(slot, SERVER, 443));
    assert_false(tcp_passes(slot, SERVER, 1000) || tcp_passes(slot, SERVER, 0));
    assert_refused(slot_pin(slot, SERVER, ports, ARRAY_SIZE(ports), &failure), HUTCH_ERR_TOO_LARGE,
                   "ports");
    assert_false(tcp_passes(slot, SERVER, 443));
}

static void a_deny_rule_beats_a_pin(void **state)
{
    rig_start(NOTHING_OPENED);
    assert_ok(slot_pin(slot, SERVER, (uint16_t[]){80, 443}, 2, &failure));
    rig_set_rules(slot, "example.com", "198.51.100.0/24:443");
    assert_true(tcp_passes(slot, SERVER, 80));
    assert_false(tcp_passes(slot, SERVER, 443));
}

static void only_a_syn_needs_the_pin(void **state)
{
    rig_start(NOTHING_OPENED);
    rig_set_rules(slot, "example.com", "");
    pin(slot, SERVER, 443);
    assert_ok(slot_pin(slot, SERVER, NULL, 0, &failure));
    for (unsigned flags = 0; flags <= UINT8_MAX; flags++)
        assert_int_equal(fate_of(slot, packet_segment(SERVER, 443, (uint8_t)flags)),
                         flags & TH_SYN ? REJECTED : PASSED);
}

static size_t entries_in(int map)
{
    uint64_t key;
    size_t count = 0;

    while (bpf_map_get_next_key(map, count ? &key : NULL, &key) == 0)
        count++;
    return count;
}

static void each_slot_has_its_share_of_pins_and_leaves_nothing(void **state)
{
    const uint32_t first = IP(203, 0, 0, 0);
    const struct filter *filter;

    rig_start(NOTHING_OPENED);
    filter = &rig.net->filter;
    for (struct slot *each = slot; each <= other; each++) {
        rig_set_rules(each, "", "");
        for (uint32_t i = 0; i < SLOT_PINS_MAX; i++)
            pin(each, first + i, 443);
        assert_refused(slot_pin(each, SERVER, &(uint16_t){443}, 1, &failure), HUTCH_ERR_NO_CAPACITY,
                       "at most");
        pin(each, first, 80);
        assert_ok(slot_pin(each, first + 1, NULL, 0, &failure));
        pin(each, SERVER, 443);
        assert_true(tcp_passes(each, first, 80) && tcp_passes(each, SERVER, 443));
    }
    assert_ok(slot_destroy(slot, &failure));
    assert_ok(slot_destroy(slot, &failure));
    assert_int_equal(entries_in(filter->pins), SLOT_PINS_MAX);
    assert_refused(slot_pin(slot, SERVER, &(uint16_t){443}, 1, &failure), HUTCH_ERR_INVALID_STATE,
                   "no TAP");
    slot_fini(other);
    assert_int_equal(
        entries_in(filter->pins) + entries_in(filter->rules) + entries_in(filter->slots), 0);
}

/* Under the widest rules and a pin. */
static void check_refusal(uint32_t address, bool refused)
{
    pin(slot, address, 443);
    if (tcp_passes(slot, address, 443) == refused || udp_passes(slot, address, 443) == refused)
        fail_msg("%08x should be %s", address, refused ? "refused" : "passed");
}

static void refused_ranges_hold_to_their_edges(void **state)
{
    struct ranges refused = address_refused_ranges();
    size_t checked = 0;

    rig_start(NOTHING_OPENED);
    rig_set_rules(slot, "public 0.0.0.0/0 udp://0.0.0.0/0:443", "");
    for (const struct range *range = refused.items; range < refused.items + refused.count;
         range++) {
        uint32_t first = address_to_ipv4(&range->base), last;

        if (!address_is_ipv4(&range->base))
            continue;
        last = first + (1U << (128 - range->bits)) - 1;
        check_refusal(first, true);
        check_refusal(last, true);
        for (size_t i = 0; i < 2; i++) {
            struct address beside = address_from_ipv4(i ? last + 1 : first - 1);

            check_refusal(address_to_ipv4(&beside), address_refusal(&beside, NOTHING_OPENED));
        }
        checked++;
    }
    assert_in_range(checked, 10, refused.count);
    ev_run(rig.loop, EVRUN_NOWAIT);
    assert_false(tcp_passes(other, IP(169, 254, 0, 1), 80));
    ev_run(rig.loop, EVRUN_NOWAIT);
    assert_string_equal(rig.denial.reason, "a link-local address");
}

static void the_operator_opens_a_range_but_grants_nothing(void **state)
{
    static struct range opened[2];

    assert_ok(range_parse("10.1.0.0/16", &opened[0], &failure));
    assert_ok(range_parse("::/0", &opened[1], &failure));
    rig_start((struct ranges){opened, ARRAY_SIZE(opened)});
    rig_set_rules(slot, "0.0.0.0/0 udp://0.0.0.0/0:443", "");
    check_refusal(IP(10, 0, 255, 255), true);
    check_refusal(IP(10, 1, 0, 0), false);
    check_refusal(IP(10, 1, 255, 255), false);
    check_refusal(IP(10, 2, 0, 0), true);
    rig_set_rules(other, "", "");
    assert_false(tcp_passes(other, IP(10, 1, 0, 0), 443));
}

static void some_ranges_cannot_be_opened(void **state)
{
    static struct range opened[FILTER_RANGES_MAX];
    const uint32_t closed[] = {0,
                               IP(0, 255, 255, 255),
                               IP(192, 0, 0, 0),
                               GUEST_GATEWAY,
                               IP(192, 0, 0, 7),
                               IP(224, 0, 0, 0),
                               IP(240, 0, 4, 1),
                               UINT32_MAX};
    struct net_settings too_many = {{opened, ARRAY_SIZE(opened)}, 1};

    for (size_t i = 0; i < ARRAY_SIZE(opened); i++)
        assert_ok(range_parse("0.0.0.0/0", &opened[i], &failure));
    rig_start((struct ranges){opened, 1});
    rig_set_rules(slot, "0.0.0.0/0 udp://0.0.0.0/0:443", "");
    for (size_t i = 0; i < ARRAY_SIZE(closed); i++)
        check_refusal(closed[i], true);
    check_refusal(IP(192, 0, 0, 8), false);
    check_refusal(IP(192, 168, 0, 1), false);

    assert_null(net_open(rig.loop, &too_many, -1, &failure));
    assert_contains(failure.message, "too many");
}

/* In 203.0.113.0/24, and on ports 1 to 3, so that rules often overlap. */
static void roll_rules(uint64_t *seed, size_t count, struct buf *rules)
{
    while (count--) {
        size_t host_bits = roll(seed, 7), port = roll(seed, 4);

        buf_printf(rules, " %s203.0.113.%zu/%zu", port && roll(seed, 2) ? "udp://" : "",
                   roll(seed, 256) >> host_bits << host_bits, 32 - host_bits);
        if (port)
            buf_printf(rules, ":%zu", port);
    }
}

static void address_rules_agree_with_the_policy(void **state)
{
    size_t verdicts[2] = {0};
    uint64_t seed = 1;

    rig_start(NOTHING_OPENED);
    for (int round = 0; round < 40; round++) {
        auto_buf struct buf allow = {0}, deny = {0};
        struct policy *policy;

        buf_printf(&allow, "example.com %s", roll(&seed, 4) ? "" : "public");
        roll_rules(&seed, roll(&seed, 40), &allow);
        roll_rules(&seed, roll(&seed, 10), &deny);
        policy = rig_parse(buf_text(&allow), buf_text(&deny));
        assert_ok(policy ? slot_set_rules(slot, policy, &failure) : -1);
        for (int i = 0; i < 100; i++) {
            struct address address = address_from_ipv4(IP(203, 0, 113, 0) + roll(&seed, 270));
            uint16_t port = (uint16_t)roll(&seed, 5);
            bool udp = roll(&seed, 2);
            bool allowed = verdict_allows(policy_address(policy, &address, port, udp));

            assert_int_equal(passes(slot, address_to_ipv4(&address), port, udp), allowed);
            verdicts[allowed]++;
        }
        policy_free(policy);
    }
    assert_true(verdicts[false] > 500 && verdicts[true] > 500);
}

static void the_last_rule_of_a_full_policy_counts(void **state)
{
    auto_buf struct buf allow = {0};

    rig_start(NOTHING_OPENED);
    for (int port = 1; port <= POLICY_RULES_MAX; port++)
        buf_printf(&allow, " 198.51.100.7:%d", port);
    rig_set_rules(slot, buf_text(&allow), "");
    assert_true(tcp_passes(slot, SERVER, POLICY_RULES_MAX));
    assert_false(tcp_passes(slot, SERVER, POLICY_RULES_MAX + 1));
}

#define assert_dropped(why, ...)                                                                   \
    do {                                                                                           \
        struct packet packet = packet_segment(SERVER, 443, TH_SYN);                                \
                                                                                                   \
        __VA_ARGS__;                                                                               \
        assert_int_equal(fate_of(slot, packet), DROPPED);                                          \
        rig.denial.reason = "none";                                                                \
        ev_run(rig.loop, EVRUN_NOWAIT);                                                            \
        assert_string_equal(rig.denial.reason, why);                                               \
    } while (0)

static void odd_packets_are_dropped_with_a_reason(void **state)
{
    rig_start(NOTHING_OPENED);
    rig_set_rules(slot, "public", "");
    assert_true(tcp_passes(slot, SERVER, 443));

    for (int i = 0; i < ETH_ALEN; i++)
        assert_dropped("forged MAC address", packet.ethernet.ether_shost[i] ^= 2);
    assert_dropped("forged MAC address", memset(packet.ethernet.ether_dhost, 0xff, ETH_ALEN));
    assert_dropped("forged source address", packet.ip.saddr = htonl(GUEST_GATEWAY));
    assert_dropped("forged source address", packet.ip.saddr = htonl(slot->address));
    assert_dropped("forged source address", packet.ip.saddr = htonl(other->address));
    assert_dropped("a VLAN tag", packet.ethernet.ether_type = htons(ETH_P_8021Q));
    assert_dropped("a VLAN tag", packet.ethernet.ether_type = htons(ETH_P_8021AD));
    assert_dropped("not IPv4", packet.ethernet.ether_type = htons(ETH_P_ARP));
    assert_dropped("not IPv4", packet.ethernet.ether_type = htons(ETH_P_IPV6));
    assert_dropped("IP options", packet.ip.ihl = 6);
    assert_dropped("an IP fragment", packet.ip.frag_off = htons(IP_MF));
    assert_dropped("an IP fragment", packet.ip.frag_off = htons(1));
    assert_dropped("neither TCP nor UDP", packet.ip.protocol = IPPROTO_ICMP);
    assert_dropped("neither TCP nor UDP", packet.ip.protocol = IPPROTO_IPIP);
    assert_dropped("neither TCP nor UDP", packet.ip.protocol = IPPROTO_RAW);
    assert_dropped("a malformed packet", packet.ip.version = 6);
    assert_dropped("a malformed packet", packet.ip.ihl = 4);
    assert_dropped("a malformed packet", packet.size--);
    assert_dropped("a malformed packet", packet.ip.tot_len = 0);
    assert_dropped("a malformed packet", packet.ip.tot_len = htons(39));
    assert_dropped("a malformed packet", packet.ip.tot_len = htons(41));
    assert_dropped("a malformed packet", packet.ip.protocol = IPPROTO_UDP,
                   packet.ip.tot_len = htons(27));
}

static void a_tap_without_an_entry_passes_nothing(void **state)
{
    struct packet query = packet_datagram(GUEST_GATEWAY, 53, "?");

    rig_start(NOTHING_OPENED);
    assert_int_equal(fate_of(slot, query), PASSED);
    filter_remove_slot(&rig.net->filter, slot->ifindex);
    assert_int_equal(fate_of(slot, query), DROPPED);
}

static bool reaches_guest(const struct slot *sender, struct packet packet)
{
    uint32_t mark = FILTER_MARK_PASS | (sender->address & FILTER_MARK_SLOT);

    if (!run(rig.net->filter.to_guest, slot->ifindex, &packet, &mark))
        return false;
    assert_int_equal(ntohl(packet.ip.daddr), GUEST_ADDRESS);
    assert_true(packet_is_sealed(&packet));
    return true;
}

static void a_guest_gets_only_what_its_own_slot_sends_it(void **state)
{
    struct packet packet;

    rig_start(NOTHING_OPENED);
    packet = packet_datagram(slot->address, 53, "!");
    assert_true(reaches_guest(slot, packet));
    assert_true(reaches_guest(slot, packet_segment(slot->address, 80, TH_ACK)));
    assert_false(reaches_guest(other, packet));
    assert_false(reaches_guest(slot, packet_datagram(other->address, 53, "!")));
    assert_false(reaches_guest(slot, packet_datagram(GUEST_ADDRESS, 53, "!")));
    packet.ip.protocol = IPPROTO_IPIP;
    assert_false(reaches_guest(slot, packet));
}

static void a_flood_is_counted_and_not_reported(void **state)
{
    const unsigned flood = 1000;
    uint64_t began_us, earned;
    struct filter_slot entry;
    unsigned reported;

    rig_start(NOTHING_OPENED);
    began_us = clock_steady_us();
    for (unsigned i = 0; i < flood; i++)
        assert_false(tcp_passes(slot, SERVER, 443));
    earned = (clock_steady_us() - began_us) * FILTER_REPORTS_PER_S / 1000000 + 1;
    ev_run(rig.loop, EVRUN_NOWAIT);
    reported = rig.denials;
    assert_in_range(reported, FILTER_REPORTS_BURST, FILTER_REPORTS_BURST + earned);
    assert_int_equal(slot_read_counters(slot).refused_packets, flood);
    assert_int_equal(reported + rig.skipped + slot_take_skipped(slot), flood);
    assert_int_equal(slot_take_skipped(slot), 0);

    /* The neighbour has its own allowance. */
    assert_false(udp_passes(other, SERVER, 123));
    ev_run(rig.loop, EVRUN_NOWAIT);
    assert_int_equal(rig.denials, reported + 1);
    assert_true(!rig.denial.reason && rig.denial.protocol == IPPROTO_UDP &&
                rig.denial.address == SERVER && rig.denial.port == 123 && !rig.denial.skipped);

    /* Three go by with no allowance, and the next report says so. */
    for (int i = 0; i < 4; i++) {
        entry = filter_read_slot(&rig.net->filter, slot->ifindex);
        entry.reports_paid_ns = i < 3 ? INT64_MAX : 0;
        require(bpf_map_update_elem(rig.net->filter.slots, &slot->ifindex, &entry, BPF_EXIST) == 0);
        assert_false(tcp_passes(slot, SERVER, 443));
    }
    ev_run(rig.loop, EVRUN_NOWAIT);
    assert_int_equal(rig.denial.skipped, 3);
}

int filter_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(a_new_slot_passes_only_its_own_resolver),
        rig_test(a_pin_is_for_one_slot_one_address_and_its_tcp_ports),
        rig_test(a_deny_rule_beats_a_pin),
        rig_test(only_a_syn_needs_the_pin),
        rig_test(each_slot_has_its_share_of_pins_and_leaves_nothing),
        rig_test(refused_ranges_hold_to_their_edges),
        rig_test(the_operator_opens_a_range_but_grants_nothing),
        rig_test(some_ranges_cannot_be_opened),
        rig_test(address_rules_agree_with_the_policy),
        rig_test(the_last_rule_of_a_full_policy_counts),
        rig_test(odd_packets_are_dropped_with_a_reason),
        rig_test(a_tap_without_an_entry_passes_nothing),
        rig_test(a_guest_gets_only_what_its_own_slot_sends_it),
        rig_test(a_flood_is_counted_and_not_reported),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
