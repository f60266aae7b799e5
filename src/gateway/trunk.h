/*
 * Connections to the daemon, each of which has assumed one tenant. No call is made on one before
 * the daemon has confirmed that. A tenant's requests share them, and more are opened as needed.
 */
#pragma once

#include "gateway/account.h"

#include <hutch/hutch.h>

struct trunk_user {
    void (*on_ready)(struct trunk_user *user, const struct hutch_error *error);
    struct hutch *hutch; /* from on_ready() without an error, until trunk_leave() */

    struct trunk *trunk;
    struct list node;
};

/* `on_ready` may run before this returns. `socket` may be NULL. */
void trunk_join(struct trunk_user *user, struct account *account, const char *socket);

/* The user may have no call under way, and need not have joined. Not from libhutch's callbacks. */
void trunk_leave(struct trunk_user *user);

/* Fails all of the account's calls. Each connection goes with its last user. */
void trunks_close(struct account *account);
