/* Which secrets a request carries, and what its head then looks like. */
#pragma once

#include "gate/http/head.h"
#include "gate/keyring.h"
#include "gate/mask.h"

/* The keys that go with one request, each once. */
struct cargo {
    struct key *keys[KEYRING_MAX];
    size_t count;
};

/*
 * Rewrites the head of `request`, and adds the encoded forms that it makes to `needles`. A key
 * that has a fault is counted too, so the head must not be sent until that has been ruled out. The
 * head's text only grows: its old spans stay good.
 */
struct cargo carry_secrets(struct head *head, const struct policy_request *request,
                           struct needles *needles);
