/* Looking a name up for a sandbox, whether its guest asked or a dial needs it. */
#pragma once

#include "base/list.h"
#include "policy/address.h"
#include "policy/name.h"

#define LOOKUP_ADDRESSES_MAX 16

struct egress;

/* The owner embeds it, and sets the first four members. */
struct lookup {
    /* Runs once, later, unless it is cancelled. IPv4 addresses have been pinned by then. */
    void (*done)(struct lookup *lookup, const struct error *err);
    struct egress *egress;
    bool ipv6;
    char name[NAME_SIZE];

    struct address addresses[LOOKUP_ADDRESSES_MAX]; /* without those that are always refused */
    size_t count;
    uint32_t ttl_s;

    struct list node; /* linked while it is under way */
};

/* The rules must allow the name. */
int lookup_start(struct lookup *lookup, struct error *err);

/* Starts it only if it can share the answer to another, and then it counts against no limit. */
bool lookup_join(struct lookup *lookup);

/* Harmless at any time. */
void lookup_cancel(struct lookup *lookup);

/* When the egress stops, after every lookup has been cancelled. */
void lookups_forget(struct egress *egress);
