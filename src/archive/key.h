/* The Ed25519 key with which a daemon signs archives, and the keys that it trusts. */
#pragma once

#include "base/digest.h"

#include <stdint.h>

#define ARCHIVE_KEY_SIZE 32
#define ARCHIVE_KEY_TEXT_SIZE (2 * ARCHIVE_KEY_SIZE + 1)
#define ARCHIVE_SIGNATURE_SIZE 64

struct archive_settings {
    char *trusted_keys; /* a path; NULL for the one in the state folder, which need not exist */
    uint32_t at_once;
};

struct archive_key {
    struct evp_pkey_st *pair;
    uint8_t public[ARCHIVE_KEY_SIZE];
};

/* Makes the key if there is none. Blocks. A zeroed one may be finished too. */
int archive_key_open(struct archive_key *key, const char *state_dir, struct error *err);
void archive_key_fini(struct archive_key *key);

void archive_key_spell(const uint8_t public[ARCHIVE_KEY_SIZE], char text[ARCHIVE_KEY_TEXT_SIZE]);

/* Whether it is this daemon's own, or in its list. Blocks. */
int archive_key_judge(const uint8_t public[ARCHIVE_KEY_SIZE], const char *state_dir,
                      const struct archive_settings *settings, bool *trusted, struct error *err);

/* `part` says what the digest is of, so that a signature is good for nothing else. */
void archive_key_sign(const struct archive_key *key, const char *part, const char *digest,
                      uint8_t signature[ARCHIVE_SIGNATURE_SIZE]);
bool archive_key_verify(const uint8_t public[ARCHIVE_KEY_SIZE], const char *part,
                        const char *digest, const uint8_t signature[ARCHIVE_SIGNATURE_SIZE]);
