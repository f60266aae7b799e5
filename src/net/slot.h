/*
 * A slot is one guest's place in the network: a TAP with the eBPF programs on it, an address that
 * stands for the guest's, and the sockets that its gate takes over. All of it is made afresh for
 * each machine, and tied to an interface index that the kernel never gives out twice; so a slot
 * that has the number of an earlier one inherits nothing.
 *
 * A new slot passes only DNS.
 */
#pragma once

#include "base/list.h"
#include "net/net.h"
#include "policy/policy.h"

#include <net/if.h>

#define SLOTS_MAX 8192
#define SLOT_PINS_MAX 512 /* addresses, in each slot */

/* Each is non-blocking, and can reach this TAP and no other. */
enum slot_socket {
    SLOT_TCP, /* listens for every connection that passes; getsockname() says where it was going */
    SLOT_UDP, /* gets every datagram that passes, with IP_ORIGDSTADDR */
    SLOT_RAW, /* write() sends the guest a whole IP packet, addressed to `address` */
    SLOT_SOCKETS,
};

struct slot_counters {
    uint64_t sent_bytes, received_bytes, refused_packets; /* as the guest would say it */
};

struct slot {
    /* The owner's, and may be NULL. It runs on the loop, between watch and unwatch. */
    void (*on_denial)(struct slot *slot, const struct slot_denial *denial);
    void *owner;

    char tap[IF_NAMESIZE];
    uint32_t address; /* the guest's, as a gate sees it; in the host's order */
    int sockets[SLOT_SOCKETS];

    struct net *net;
    unsigned number, ifindex;
    unsigned watched_as; /* an interface index, or 0 */
    uint64_t denials_told;
    uint32_t *pins;
    size_t pin_count;
};

/* `number` is below SLOTS_MAX, and no other slot has it now. */
void slot_init(struct slot *slot, struct net *net, unsigned number);

/* Closes the sockets, and leaves the TAP. */
void slot_fini(struct slot *slot);

/*
 * These block, and nothing else may be done with the slot meanwhile. The TAP outlasts its
 * descriptors, and only `owner` may open it. slot_destroy() cleans up after a failed create.
 */
int slot_create(struct slot *slot, uid_t owner, struct error *err);
int slot_adopt(struct slot *slot, struct error *err);
int slot_open_tap(struct slot *slot, struct error *err); /* with virtio headers; or -1 */
int slot_destroy(struct slot *slot, struct error *err);  /* safe at any time, and twice */

/* The rest are for the loop. */
void slot_watch(struct slot *slot);
void slot_unwatch(struct slot *slot);

/*
 * Swaps in the address rules in one step. NULL passes nothing but DNS, whatever is pinned, and so
 * does a failure.
 */
int slot_set_rules(struct slot *slot, const struct policy *policy, struct error *err);

/* Passes new TCP flows to these ports of an address. With none, or on failure, the pin goes. */
int slot_pin(struct slot *slot, uint32_t address, const uint16_t *ports, size_t count,
             struct error *err);

struct slot_counters slot_read_counters(const struct slot *slot);

/*
 * How many refused packets `on_denial` has not been told of, and now never will be. The end of a
 * flood has no later denial to count it in `skipped`: ask for it now and then, and at the last.
 */
uint64_t slot_take_skipped(struct slot *slot);
