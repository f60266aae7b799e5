/*
 * Who holds a tree's disk space. Each file is entered under an owner, and each byte then counts
 * once, for the set of owners whose hard links and reflinks lead to it. These calls block.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <stdint.h>

/* Owners are the numbers below this one, which stands for whatever is outside the tree. */
#define LEDGER_OUTSIDE 31
#define LEDGER_SET(owner) (UINT32_C(1) << (owner))

/* Set the first three, and zero the rest. */
struct ledger {
    /* Given a path within the tree, which starts with a slash unless it is empty. */
    unsigned (*owner_of)(void *arg, const char *below); /* if NULL, all is owner 0's */
    void *arg;
    bool reflinks; /* look for them, in all files but those at the very top */

    char *mount; /* one of the mount points in the tree, which are passed over; or NULL */
    struct buf shares;
};

/* The tree may be changing. */
int ledger_draw_up(struct ledger *ledger, const char *path, struct error *err);
void ledger_fini(struct ledger *ledger);

/* What any of these owners holds. */
uint64_t ledger_held(const struct ledger *ledger, uint32_t owners);

/* What nobody else holds, and so what the removal of all their files would free. */
uint64_t ledger_exclusive(const struct ledger *ledger, uint32_t owners);
