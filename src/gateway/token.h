/*
 * How a request that has no API key finds its sandbox, and proves its right to it.
 *
 * A sandbox's public id is hutch's, and then its account's tag. Its tokens are MACs of that under
 * the gateway's secret. So nothing is stored, and all of them outlive a restart.
 */
#pragma once

#include "base/digest.h"
#include "base/random.h"
#include "gateway/account.h"

#define PUBLIC_ID_LENGTH (ID_LENGTH + ACCOUNT_TAG_LENGTH)
#define PUBLIC_ID_SIZE (PUBLIC_ID_LENGTH + 1)
#define TOKEN_SIZE DIGEST_SIZE
#define TOKENS_RECENT 1024

enum token_use { TOKEN_ACCESS, TOKEN_TRAFFIC };

struct tokens {
    uint8_t secret[32];

    /* A signed URL does not name its sandbox, so each of these is tried. */
    struct {
        char id[PUBLIC_ID_SIZE], access[TOKEN_SIZE];
        uint64_t last_use;
    } recent[TOKENS_RECENT];
    size_t count;
    uint64_t uses;
};

/* What a signed URL is for. `user` and `expiry` may be NULL. */
struct signed_file {
    const char *path, *operation, *user, *expiry;
};

/* Reads the secret, or makes one if there is no such file. */
int tokens_load(struct tokens *tokens, const char *path, struct error *err);

void token_make(const struct tokens *tokens, enum token_use use, const char *public_id,
                char token[TOKEN_SIZE]);

/* `given` may be NULL. */
bool token_matches(const struct tokens *tokens, enum token_use use, const char *public_id,
                   const char *given);

/* Adds a sandbox to those that tokens_find_signer() tries. */
void tokens_remember(struct tokens *tokens, const char *public_id);

/* The public id whose access token has made the signature, or NULL. */
const char *tokens_find_signer(const struct tokens *tokens, struct signed_file file,
                               const char *signature);
