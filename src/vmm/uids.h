/*
 * A user id for each VMM and one for its gate, shared with nothing else on the host.
 *
 * A state folder leases a block of ids by making a link to itself in /run/hutch/uids. The lease
 * outlasts the daemon for as long as its VMMs may, and no longer than the host's next boot. VMMs
 * have the lower half of the block, and each gate has the same place in the upper half.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

#define UIDS_PLACES 8192
#define UIDS_PER_BLOCK (2 * UIDS_PLACES)
#define UIDS_BLOCKS 8192

struct uids {
    uid_t first; /* 0 without a lease */
    unsigned next, in_use;
    bool taken[UIDS_PLACES];
};

/* Both block. `state_dir` must be absolute and free of links. The lease ends if no id is in use. */
int uids_init(struct uids *uids, uid_t base, const char *state_dir, struct error *err);
void uids_fini(struct uids *uids);

/* The caller keeps fewer than UIDS_PLACES in use. */
uid_t uids_take(struct uids *uids);

/* Marks the id of a VMM that an earlier daemon started. */
void uids_retake(struct uids *uids, uid_t uid);

void uids_release(struct uids *uids, uid_t uid);

/* No two ids in use have the same, even if one is from a block that was leased earlier. */
static inline unsigned uids_place(uid_t uid)
{
    return uid % UIDS_PLACES;
}
