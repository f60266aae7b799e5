#include "net/filter.h"

#include "base/guest.h"
#include "base/log.h"

#include <bpf/bpf.h>
#include <bpf/filter.skel.h>
#include <stdio.h>

_Static_assert(FILTER_RULES_MAX >= POLICY_RULES_MAX, "any policy must fit");
_Static_assert(FILTER_PORTS_MAX >= POLICY_PORTS_MAX, "any pin must fit");

/* These mean something else inside the namespace, so not even the operator can open them. */
static const struct filter_range reserved[] = {
    {0x00000000, 0xff000000, true},                 /* this network */
    {GUEST_ADDRESS & 0xfffffff8, 0xfffffff8, true}, /* the guest and its gateway */
    {0xe0000000, 0xe0000000, true},                 /* multicast, the slots, and broadcast */
};

/* Of an IPv4 range. */
static uint32_t mask_of(const struct range *range)
{
    return (uint32_t)(UINT64_MAX << (128 - range->bits));
}

static bool add_ranges(struct filter_bpf__rodata *constants, struct ranges ranges, bool refused)
{
    for (size_t i = 0; i < ranges.count; i++) {
        const struct range *range = &ranges.items[i];

        if (!address_is_ipv4(&range->base))
            continue;
        if (constants->range_count == FILTER_RANGES_MAX)
            return false;
        constants->ranges[constants->range_count++] =
            (struct filter_range){address_to_ipv4(&range->base), mask_of(range), refused};
    }
    return true;
}

static int set_ranges(struct filter_bpf__rodata *constants, struct ranges opened, struct error *err)
{
    memcpy(constants->ranges, reserved, sizeof(reserved));
    constants->range_count = ARRAY_SIZE(reserved);
    if (!add_ranges(constants, opened, false) ||
        !add_ranges(constants, address_refused_ranges(), true))
        return error_set(err, HUTCH_ERR_TOO_LARGE,
                         "%zu open ranges are too many: merge some into wider ones", opened.count);
    for (uint32_t i = 0; i < constants->range_count; i++) {
        const struct filter_range *range = &constants->ranges[i];

        for (uint32_t byte = range->base >> 24; byte <= (range->base | ~range->mask) >> 24; byte++)
            constants->first_byte_has_range[byte] = true;
    }
    return 0;
}

/* What libbpf warns of is either expected, or comes back as an error too. */
__attribute__((format(printf, 2, 0))) static int on_libbpf_log(enum libbpf_print_level level,
                                                               const char *format, va_list args)
{
    auto_free char *text = NULL;

    if (level == LIBBPF_WARN && vasprintf(&text, format, args) >= 0)
        log_debug("libbpf warns", "text", text);
    return 0;
}

int filter_load(struct filter *filter, const struct net_settings *settings, struct error *err)
{
    struct filter_bpf *object;

    libbpf_set_print(on_libbpf_log);
    filter->object = object = filter_bpf__open();
    if (!object)
        return error_sys(err, "cannot open the eBPF programs");
    if (set_ranges(object->rodata, settings->opened, err) < 0)
        return -1;
    /* With room for every slot's share, no slot's pins can crowd out another's. */
    if (bpf_map__set_max_entries(object->maps.pins, settings->slots * SLOT_PINS_MAX) < 0 ||
        bpf_map__set_max_entries(object->maps.slots, settings->slots) < 0 ||
        bpf_map__set_max_entries(object->maps.rules, settings->slots) < 0 ||
        filter_bpf__load(object) < 0)
        return error_sys(err, "cannot load the eBPF programs, which need root and Linux 6.1");

    filter->from_guest = bpf_program__fd(object->progs.from_guest);
    filter->to_guest = bpf_program__fd(object->progs.to_guest);
    filter->slots = bpf_map__fd(object->maps.slots);
    filter->rules = bpf_map__fd(object->maps.rules);
    filter->pins = bpf_map__fd(object->maps.pins);
    filter->reports = bpf_map__fd(object->maps.reports);
    return 0;
}

void filter_unload(struct filter *filter)
{
    filter_bpf__destroy(take_ptr(filter->object));
}

static int attach(unsigned ifindex, enum bpf_tc_attach_point point, int program)
{
    LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = point);
    LIBBPF_OPTS(bpf_tc_opts, options, .prog_fd = program, .flags = BPF_TC_F_REPLACE, .handle = 1,
                .priority = 1);

    return bpf_tc_attach(&hook, &options);
}

int filter_attach(const struct filter *filter, unsigned ifindex, struct error *err)
{
    LIBBPF_OPTS(bpf_tc_hook, hooks, .ifindex = (int)ifindex,
                .attach_point = BPF_TC_INGRESS | BPF_TC_EGRESS);

    if ((bpf_tc_hook_create(&hooks) < 0 && errno != EEXIST) ||
        attach(ifindex, BPF_TC_INGRESS, filter->from_guest) < 0 ||
        attach(ifindex, BPF_TC_EGRESS, filter->to_guest) < 0)
        return error_sys(err, "cannot attach the eBPF programs, which needs the kernel's "
                              "sch_ingress and cls_bpf");
    return 0;
}

int filter_add_slot(const struct filter *filter, unsigned ifindex, uint32_t address,
                    struct error *err)
{
    struct filter_slot slot = {.address = address};

    if (bpf_map_update_elem(filter->slots, &ifindex, &slot, BPF_NOEXIST) < 0)
        return error_sys(err, "cannot add a slot to the packet filter");
    return 0;
}

void filter_remove_slot(const struct filter *filter, unsigned ifindex)
{
    bpf_map_delete_elem(filter->slots, &ifindex);
    bpf_map_delete_elem(filter->rules, &ifindex);
}

struct filter_slot filter_read_slot(const struct filter *filter, unsigned ifindex)
{
    struct filter_slot slot = {0};

    bpf_map_lookup_elem(filter->slots, &ifindex, &slot);
    return slot;
}

/* A policy has the rules that deny first, so the first match is the verdict. */
static void compile(const struct policy *policy, struct filter_rules *rules)
{
    for (size_t i = 0; i < policy->count; i++) {
        const struct rule *rule = &policy->rules[i];

        if (rule_is_for_names(rule) || !address_is_ipv4(&rule->range.base))
            continue;
        rules->items[rules->count++] = (struct filter_rule){
            .base = address_to_ipv4(&rule->range.base),
            .mask = mask_of(&rule->range),
            .port = rule->port,
            .protocols = (rule_covers_protocol(rule, false) ? FILTER_TCP : 0) |
                         (rule_covers_protocol(rule, true) ? FILTER_UDP : 0),
            .deny = rule->deny,
        };
    }
}

/* What was there is out of date, so it goes even if nothing can take its place. */
static int replace(int map, const void *key, const void *value, const char *what, struct error *err)
{
    int result;

    if (bpf_map_update_elem(map, key, value, BPF_ANY) == 0)
        return 0;
    result = error_sys(err, "cannot put %s in the packet filter", what);
    bpf_map_delete_elem(map, key);
    return result;
}

int filter_set_rules(const struct filter *filter, unsigned ifindex, const struct policy *policy,
                     struct error *err)
{
    struct filter_rules rules = {0};

    if (!policy) {
        bpf_map_delete_elem(filter->rules, &ifindex);
        return 0;
    }
    compile(policy, &rules);
    return replace(filter->rules, &ifindex, &rules, "the rules", err);
}

int filter_pin(const struct filter *filter, unsigned ifindex, uint32_t address,
               const uint16_t *ports, size_t count, struct error *err)
{
    struct filter_pin pin = {0};

    if (count > FILTER_PORTS_MAX) {
        filter_unpin(filter, ifindex, address);
        return error_set(err, HUTCH_ERR_TOO_LARGE, "an address can be pinned on at most %d ports",
                         FILTER_PORTS_MAX);
    }
    memcpy(pin.ports, ports, count * sizeof(*ports));
    return replace(filter->pins, &(struct filter_pin_key){ifindex, address}, &pin, "a pin", err);
}

void filter_unpin(const struct filter *filter, unsigned ifindex, uint32_t address)
{
    bpf_map_delete_elem(filter->pins, &(struct filter_pin_key){ifindex, address});
}
