/* Authenticated encryption of values: AES-256-GCM, with a random nonce for each. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <hutch/types.h>

/* It lives in a page of its own, which is never swapped out or dumped. */
struct seal_key {
    uint8_t bytes[32];
    char id[17]; /* tells keys apart, and says nothing about them */
};

struct seal_key *seal_key_random(void);

/* Derives a key from the contents of a file. */
struct seal_key *seal_key_read(const char *path, struct error *err);

/* Writes a file for seal_key_read(). */
int seal_key_generate(const char *path, struct error *err);

void seal_key_free(struct seal_key *key);

/* Appends to `sealed`. Only the same key and the same label open it. */
void seal_value(const struct seal_key *key, struct hutch_bytes label, struct hutch_bytes value,
                struct buf *sealed);

/* Appends to `value`, which from then on wipes what it releases. */
bool seal_open(const struct seal_key *key, struct hutch_bytes label, struct hutch_bytes sealed,
               struct buf *value);
