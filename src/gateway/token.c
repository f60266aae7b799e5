#include "gateway/token.h"

#include "base/base64.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"

#include <libgen.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>

#define SECRET_FILE_MAX (4 * KiB)

int tokens_load(struct tokens *tokens, const char *path, struct error *err)
{
    auto_buf struct buf stored = {.wipes = true};
    auto_free char *folder = mem_strdup(path);

    if (access(path, F_OK) < 0 && errno == ENOENT) {
        random_fill(tokens->secret, sizeof tokens->secret);
        if (fs_make_dirs(dirname(folder), 0700, err) < 0 ||
            fs_replace(path, tokens->secret, sizeof tokens->secret, 0600, err) < 0)
            return -1;
    }
    if (fs_read(path, SECRET_FILE_MAX, &stored, err) < 0)
        return -1;
    if (stored.size < sizeof tokens->secret)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s has fewer than %zu bytes", path,
                         sizeof tokens->secret);
    SHA256(stored.data, stored.size, tokens->secret);
    return 0;
}

void token_make(const struct tokens *tokens, enum token_use use, const char *public_id,
                char token[TOKEN_SIZE])
{
    auto_free char *text =
        mem_printf("%s %s", use == TOKEN_ACCESS ? "access" : "traffic", public_id);
    uint8_t mac[SHA256_DIGEST_LENGTH];

    mem_check(HMAC(EVP_sha256(), tokens->secret, sizeof tokens->secret, (uint8_t *)text,
                   strlen(text), mac, NULL));
    for (size_t i = 0; i < sizeof mac; i++)
        snprintf(token + 2 * i, 3, "%02x", mac[i]);
}

bool token_matches(const struct tokens *tokens, enum token_use use, const char *public_id,
                   const char *given)
{
    char token[TOKEN_SIZE];

    token_make(tokens, use, public_id, token);
    return given && strlen(given) == strlen(token) &&
           CRYPTO_memcmp(token, given, strlen(token)) == 0;
}

void tokens_remember(struct tokens *tokens, const char *public_id)
{
    size_t i = 0, stalest = 0;

    for (; i < tokens->count && !text_equal(tokens->recent[i].id, public_id); i++) {
        if (tokens->recent[i].last_use < tokens->recent[stalest].last_use)
            stalest = i;
    }
    if (i == tokens->count) {
        i = tokens->count < TOKENS_RECENT ? tokens->count++ : stalest;
        snprintf(tokens->recent[i].id, PUBLIC_ID_SIZE, "%s", public_id);
        token_make(tokens, TOKEN_ACCESS, public_id, tokens->recent[i].access);
    }
    tokens->recent[i].last_use = ++tokens->uses;
}

static bool read_signature(const char *signature, struct buf *hash)
{
    auto_free char *padded = mem_printf("%s=", signature);

    return text_starts(padded, "v1_") &&
           base64_decode(hash, padded + 3, strlen(padded + 3), &(struct error){0}) == 0 &&
           hash->size == SHA256_DIGEST_LENGTH;
}

/* The part that comes before the token may be long, and is hashed only once. */
const char *tokens_find_signer(const struct tokens *tokens, struct signed_file file,
                               const char *signature)
{
    auto_free char *before = mem_printf("%s:%s:%s:", file.path, file.operation, file.user ?: "");
    auto_free char *after = mem_printf("%s%.20s", file.expiry ? ":" : "", file.expiry ?: "");
    EVP_MD_CTX *start = digest_begin(), *trial = digest_begin();
    auto_buf struct buf given = {0};
    size_t count = read_signature(signature, &given) ? tokens->count : 0;
    const char *signer = NULL;

    digest_add(start, before, strlen(before));
    for (size_t i = 0; !signer && i < count; i++) {
        uint8_t hash[SHA256_DIGEST_LENGTH];

        EVP_MD_CTX_copy_ex(trial, start);
        digest_add(trial, tokens->recent[i].access, TOKEN_SIZE - 1);
        digest_add(trial, after, strlen(after));
        EVP_DigestFinal_ex(trial, hash, NULL);
        if (CRYPTO_memcmp(hash, given.data, sizeof hash) == 0)
            signer = tokens->recent[i].id;
    }
    EVP_MD_CTX_free(start);
    EVP_MD_CTX_free(trial);
    return signer;
}
