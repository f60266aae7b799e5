/*
 * The daemon's side of the eBPF programs. They are loaded once, and every TAP shares them and their
 * maps, in which an interface index tells the slots apart. Any thread may change the maps.
 */
#pragma once

#include "bpf/filter.h"
#include "net/slot.h"

struct filter {
    struct filter_bpf *object;
    int from_guest, to_guest;        /* programs */
    int slots, rules, pins, reports; /* maps */
};

/* Blocks. Whether or not it fails, filter_unload() must follow. */
int filter_load(struct filter *filter, const struct net_settings *settings, struct error *err);

/* The programs stay on the TAPs that have them. */
void filter_unload(struct filter *filter);

/*
 * Puts the programs on a TAP of the calling thread's namespace, in the place of any that an earlier
 * daemon left. Blocks.
 */
int filter_attach(const struct filter *filter, unsigned ifindex, struct error *err);

int filter_add_slot(const struct filter *filter, unsigned ifindex, uint32_t address,
                    struct error *err);

/* Its rules go too. Its pins are the caller's to remove. */
void filter_remove_slot(const struct filter *filter, unsigned ifindex);

/* All zero if there is no such slot. */
struct filter_slot filter_read_slot(const struct filter *filter, unsigned ifindex);

/* If it fails, the slot is left with no rules, as by a NULL policy. */
int filter_set_rules(const struct filter *filter, unsigned ifindex, const struct policy *policy,
                     struct error *err);

/* If it fails, the address is left with no pin. */
int filter_pin(const struct filter *filter, unsigned ifindex, uint32_t address,
               const uint16_t *ports, size_t count, struct error *err);
void filter_unpin(const struct filter *filter, unsigned ifindex, uint32_t address);
