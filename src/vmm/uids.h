/*
 * A user id for each VMM, shared with nothing else on the host.
 *
 * A state folder leases a block of ids by making a link to itself in /run/hutch/uids. The lease
 * outlasts the daemon for as long as its VMMs may, and no longer than the host's next boot.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

#define UIDS_PER_BLOCK 8192
#define UIDS_BLOCKS 16384

struct uids {
    uid_t first; /* 0 without a lease */
    unsigned next, in_use;
    bool taken[UIDS_PER_BLOCK];
};

/* Both block. `state_dir` must be absolute and free of links. The lease ends if no id is in use. */
int uids_init(struct uids *uids, uid_t base, const char *state_dir, struct error *err);
void uids_fini(struct uids *uids);

/* The caller keeps fewer than UIDS_PER_BLOCK in use. */
uid_t uids_take(struct uids *uids);

/* Marks the id of a VMM that an earlier daemon started. */
void uids_retake(struct uids *uids, uid_t uid);

void uids_release(struct uids *uids, uid_t uid);
