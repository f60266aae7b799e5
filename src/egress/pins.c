#include "egress/pins.h"

#include "base/mem.h"
#include "base/text.h"

#define each_pin(pin, pins)                                                                        \
    for (struct pin *pin = (pins)->items; pin && pin < (pins)->items + (pins)->count; pin++)

void pins_fini(struct pins *pins)
{
    each_pin(pin, pins) free(pin->name);
    free(pins->items);
}

static void add_port(struct ports *ports, uint16_t port)
{
    for (size_t i = 0; i < ports->count; i++) {
        if (ports->items[i] == port)
            return;
    }
    if (ports->count < POLICY_PORTS_MAX)
        ports->items[ports->count++] = port;
}

/* The slot knows no names: an address has the ports of all that are pinned to it. */
static int publish(struct pins *pins, uint32_t address, struct error *err)
{
    struct ports all = {0};

    each_pin(pin, pins)
    {
        for (size_t i = 0; pin->address == address && i < pin->ports.count; i++)
            add_port(&all, pin->ports.items[i]);
    }
    return slot_pin(pins->slot, address, all.items, all.count, err);
}

static void find_ports(struct pin *pin, const struct policy *policy)
{
    pin->ports.count = policy_ports(policy, pin->name, pin->ports.items);
}

static struct pin take_out(struct pins *pins, struct pin *pin)
{
    struct pin taken = *pin;

    pins->count--;
    memmove(pin, pin + 1, (size_t)(pins->items + pins->count - pin) * sizeof *pin);
    return taken;
}

bool pins_use(struct pins *pins, const char *name, uint32_t address)
{
    each_pin(pin, pins)
    {
        if (pin->address == address && text_equal(pin->name, name)) {
            struct pin used = take_out(pins, pin);

            pins->items[pins->count++] = used;
            return true;
        }
    }
    return false;
}

void pins_outdate(struct pins *pins, const char *name)
{
    each_pin(pin, pins)
    {
        if (text_equal(pin->name, name))
            pin->current_until = 0;
    }
}

int pins_add(struct pins *pins, const struct policy *policy, const char *name, uint32_t address,
             ev_tstamp current_until, struct error *err)
{
    if (pins_use(pins, name, address)) {
        pins->items[pins->count - 1].current_until = current_until;
        return 0;
    }
    pins->changes++;
    if (pins->count == pins->limit) {
        struct pin oldest = take_out(pins, pins->items);

        free(oldest.name);
        if (publish(pins, oldest.address, err) < 0)
            return -1;
    }
    pins->items = mem_resize(pins->items, pins->count + 1, sizeof *pins->items);
    pins->items[pins->count++] = (struct pin){mem_strdup(name), address, current_until};
    find_ports(&pins->items[pins->count - 1], policy);
    return publish(pins, address, err);
}

static bool is_first_at_address(const struct pins *pins, const struct pin *pin)
{
    const struct pin *first = pins->items;

    while (first->address != pin->address)
        first++;
    return first == pin;
}

int pins_review(struct pins *pins, const struct policy *policy, struct error *err)
{
    size_t kept = 0;

    /* A name that may not be looked up has no ports, so this also takes revoked addresses away. */
    each_pin(pin, pins) find_ports(pin, policy);
    each_pin(pin, pins)
    {
        if (is_first_at_address(pins, pin) && publish(pins, pin->address, err) < 0)
            return -1;
    }
    each_pin(pin, pins)
    {
        if (verdict_allows(policy_lookup(policy, pin->name)))
            pins->items[kept++] = *pin;
        else
            free(pin->name);
    }
    pins->changes += pins->count - kept;
    pins->count = kept;
    return 0;
}

size_t pins_names(const struct pins *pins, uint32_t address, const char **names, size_t capacity)
{
    size_t found = 0;

    for (size_t i = pins->count; i-- > 0 && found < capacity;) {
        if (pins->items[i].address == address)
            names[found++] = pins->items[i].name;
    }
    return found;
}

size_t pins_current(const struct pins *pins, const char *name, ev_tstamp now,
                    struct address *addresses, size_t capacity)
{
    size_t found = 0;

    for (size_t i = pins->count; i-- > 0 && found < capacity;) {
        if (pins->items[i].current_until > now && text_equal(pins->items[i].name, name))
            addresses[found++] = address_from_ipv4(pins->items[i].address);
    }
    return found;
}
