/* The secrets that the daemon has given this gate. */
#pragma once

#include "base/buf.h"
#include "policy/policy.h"
#include "rpc/schema.h"

#define KEYRING_MAX 32 /* as in the schema */

struct key {
    struct inner_gate_secret *secret; /* without its value */
    struct policy *rules;             /* NULL if it has never had a binding */
    struct buf value;                 /* terminated; empty if the secret is missing */
    uint32_t untold;                  /* uses that came too fast to report one by one */
};

struct keyring {
    struct key keys[KEYRING_MAX];
    size_t count;
};

/* Keep nothing from it past the current callback. */
extern struct keyring keyring;

#define each_key(key)                                                                              \
    for (struct key *key = keyring.keys; key < keyring.keys + keyring.count; key++)

/* Erases the keys that it had, even if it fails. */
int keyring_set(const struct inner_gate_secret *const *secrets, size_t count, struct error *err);

/* Has the policy inspect the bound hosts that it opens by `public`. */
void keyring_mark(struct policy *policy);

static inline const char *key_value(const struct key *key)
{
    return key->value.size > 0 ? (const char *)key->value.data : "";
}

/* NULL if it may be sent, or else words such as "has expired". */
const char *key_fault(const struct key *key);

/* Tells the daemon that it has gone out with this request. A flood is only counted. */
void key_report_use(struct key *key, const struct policy_request *request);
