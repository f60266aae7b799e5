/*
 * A pin is a name and an address from the daemon's own lookup of it. It outlives its TTL, which is
 * safe because it only lets the guest ask for that name: the daemon dials what is current. When a
 * sandbox has too many, the one that was used longest ago goes.
 *
 * A failure here is the slot's map failing, and the caller must stop the sandbox's traffic.
 */
#pragma once

#include "net/slot.h"

struct ports {
    uint16_t items[POLICY_PORTS_MAX];
    size_t count;
};

struct pin {
    char *name;
    uint32_t address;
    ev_tstamp current_until;
    struct ports ports; /* kept, or a lookup would judge every name on its address anew */
};

struct pins {
    struct slot *slot;
    size_t limit;
    struct pin *items; /* the most recently used last */
    size_t count;
    uint64_t changes; /* counts pins that came or went */
};

void pins_fini(struct pins *pins);

/* Says whether there is such a pin, and counts that as a use. */
bool pins_use(struct pins *pins, const char *name, uint32_t address);

/* The name's addresses are no longer current, until they are added again. */
void pins_outdate(struct pins *pins, const char *name);

int pins_add(struct pins *pins, const struct policy *policy, const char *name, uint32_t address,
             ev_tstamp current_until, struct error *err);

/* Drops the pins that new rules do not allow, and gives the rest their new ports. */
int pins_review(struct pins *pins, const struct policy *policy, struct error *err);

/* The most recent first. Both return how many of at most `capacity` they have filled in. */
size_t pins_names(const struct pins *pins, uint32_t address, const char **names, size_t capacity);
size_t pins_current(const struct pins *pins, const char *name, ev_tstamp now,
                    struct address *addresses, size_t capacity);
