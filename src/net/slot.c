#include "net/net_internal.h"

#include "base/mem.h"
#include "net/link.h"
#include "net/namespace.h"
#include "net/sockets.h"

#include <assert.h>
#include <stdio.h>

/*
 * 240.0.4.0, from a block that no guest can send to. The low half of a slot's address is also its
 * gate's port, which is how one nftables rule serves them all.
 */
#define FIRST_ADDRESS (0xf0000000 + 1024)

struct creation {
    struct slot *slot;
    uid_t owner;
};

void slot_init(struct slot *slot, struct net *net, unsigned number)
{
    assert(number < SLOTS_MAX);
    *slot = (struct slot){
        .address = FIRST_ADDRESS + number, .sockets = {-1, -1, -1}, .net = net, .number = number};
    snprintf(slot->tap, sizeof(slot->tap), TAP_PREFIX "%u", number);
}

/* Lets go of everything but the TAP, which passes nothing from here on. */
static void release(struct slot *slot)
{
    struct net *net = slot->net;

    sockets_close(slot);
    if (!slot->ifindex)
        return;
    filter_remove_slot(&net->filter, slot->ifindex);
    while (slot->pin_count > 0)
        filter_unpin(&net->filter, slot->ifindex, slot->pins[--slot->pin_count]);
    free(take_ptr(slot->pins));
    slot->ifindex = 0;
}

void slot_fini(struct slot *slot)
{
    if (!slot->net)
        return;
    slot_unwatch(slot);
    release(slot);
}

/* The map's entry comes last: until it is there, the programs drop everything. */
static int adopt(void *arg, struct error *err)
{
    struct slot *slot = arg;
    const struct filter *filter = &slot->net->filter;

    slot->net->claimed[slot->number] = true;
    if (link_find(slot->tap, &slot->ifindex, err) < 0 ||
        filter_attach(filter, slot->ifindex, err) < 0 ||
        link_lead_to_guest(slot->ifindex, slot->address, err) < 0 || sockets_open(slot, err) < 0 ||
        filter_add_slot(filter, slot->ifindex, slot->address, err) < 0) {
        release(slot);
        slot->net->claimed[slot->number] = false;
        return -1;
    }
    return 0;
}

static int remove_tap(void *arg, struct error *err)
{
    const struct slot *slot = arg;
    unsigned ifindex;

    if (link_find(slot->tap, &ifindex, err) < 0)
        return err->errnum == ENODEV ? 0 : -1;
    return link_remove(ifindex, err);
}

static int create(void *arg, struct error *err)
{
    const struct creation *creation = arg;
    struct slot *slot = creation->slot;

    /* An earlier daemon may have left a TAP of this name. */
    slot->net->claimed[slot->number] = true;
    if (remove_tap(slot, err) < 0 || link_make_tap(slot->tap, creation->owner, err) < 0)
        return -1;
    return adopt(slot, err);
}

static int open_tap(void *arg, struct error *err)
{
    const struct slot *slot = arg;

    return link_open_tap(slot->tap, slot->ifindex, err);
}

int slot_create(struct slot *slot, uid_t owner, struct error *err)
{
    return namespace_run(slot->net->namespace, create, &(struct creation){slot, owner}, err);
}

int slot_adopt(struct slot *slot, struct error *err)
{
    return namespace_run(slot->net->namespace, adopt, slot, err);
}

int slot_open_tap(struct slot *slot, struct error *err)
{
    return namespace_run(slot->net->namespace, open_tap, slot, err);
}

int slot_destroy(struct slot *slot, struct error *err)
{
    if (!slot->net)
        return 0;
    release(slot);
    slot->net->claimed[slot->number] = false;
    return namespace_run(slot->net->namespace, remove_tap, slot, err);
}

void slot_watch(struct slot *slot)
{
    struct net *net = slot->net;

    if (slot->watched_as || !slot->ifindex)
        return;
    slot->watched_as = slot->ifindex;
    map_put(&net->watched, map_value(slot->watched_as), slot);
    ev_io_start(net->loop, &net->reports_ready);
}

void slot_unwatch(struct slot *slot)
{
    struct net *net = slot->net;

    if (!slot->watched_as)
        return;
    map_take(&net->watched, map_value(slot->watched_as));
    slot->watched_as = 0;
    if (net->watched.count == 0)
        ev_io_stop(net->loop, &net->reports_ready);
}

static int check_made(const struct slot *slot, struct error *err)
{
    return slot->ifindex ? 0 : error_set(err, HUTCH_ERR_INVALID_STATE, "the sandbox has no TAP");
}

int slot_set_rules(struct slot *slot, const struct policy *policy, struct error *err)
{
    if (policy && check_made(slot, err) < 0)
        return -1;
    return filter_set_rules(&slot->net->filter, slot->ifindex, policy, err);
}

static void forget_pin(struct slot *slot, uint32_t address)
{
    for (size_t i = 0; i < slot->pin_count; i++)
        if (slot->pins[i] == address)
            slot->pins[i] = slot->pins[--slot->pin_count];
}

int slot_pin(struct slot *slot, uint32_t address, const uint16_t *ports, size_t count,
             struct error *err)
{
    const struct filter *filter = &slot->net->filter;

    forget_pin(slot, address);
    if (count == 0) {
        filter_unpin(filter, slot->ifindex, address);
        return 0;
    }
    if (slot->pin_count == SLOT_PINS_MAX)
        return error_set(err, HUTCH_ERR_NO_CAPACITY, "a sandbox can have at most %d pins",
                         SLOT_PINS_MAX);
    if (check_made(slot, err) < 0 ||
        filter_pin(filter, slot->ifindex, address, ports, count, err) < 0)
        return -1;
    slot->pins = slot->pins ?: mem_resize(NULL, SLOT_PINS_MAX, sizeof(*slot->pins));
    slot->pins[slot->pin_count++] = address;
    return 0;
}

struct slot_counters slot_read_counters(const struct slot *slot)
{
    struct filter_slot entry = filter_read_slot(&slot->net->filter, slot->ifindex);

    return (struct slot_counters){entry.sent_bytes, entry.received_bytes, entry.refused_packets};
}

uint64_t slot_take_skipped(struct slot *slot)
{
    uint64_t told = slot->denials_told;

    slot->denials_told = MAX(told, slot_read_counters(slot).refused_packets);
    return slot->denials_told - told;
}
