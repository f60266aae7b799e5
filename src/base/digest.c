#include "base/digest.h"

#include "base/mem.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

/* OpenSSL's own SHA-256 fails only for want of memory. */
static void must(int succeeded)
{
    if (!succeeded)
        abort();
}

static void spell(const unsigned char *sum, char digest[DIGEST_SIZE])
{
    for (size_t i = 0; i < DIGEST_SIZE / 2; i++)
        snprintf(digest + 2 * i, 3, "%02x", sum[i]);
}

void digest_bytes(const void *data, size_t size, char digest[DIGEST_SIZE])
{
    unsigned char sum[EVP_MAX_MD_SIZE];

    must(EVP_Digest(data, size, sum, NULL, EVP_sha256(), NULL));
    spell(sum, digest);
}

EVP_MD_CTX *digest_begin(void)
{
    EVP_MD_CTX *context = mem_check(EVP_MD_CTX_new());

    must(EVP_DigestInit(context, EVP_sha256()));
    return context;
}

void digest_add(EVP_MD_CTX *context, const void *data, size_t size)
{
    must(EVP_DigestUpdate(context, data, size));
}

void digest_end(EVP_MD_CTX *context, char digest[DIGEST_SIZE])
{
    unsigned char sum[EVP_MAX_MD_SIZE];

    must(EVP_DigestFinal(context, sum, NULL));
    EVP_MD_CTX_free(context);
    spell(sum, digest);
}

int digest_file(const char *path, char digest[DIGEST_SIZE], struct error *err)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    unsigned char block[64 * KiB];
    EVP_MD_CTX *context;
    int result = 0;

    if (fd < 0)
        return error_sys(err, "cannot open %s", path);
    context = digest_begin();
    for (ssize_t got; result == 0 && (got = read(fd, block, sizeof block)) != 0;) {
        if (got > 0)
            digest_add(context, block, (size_t)got);
        else if (errno != EINTR)
            result = error_sys(err, "cannot read %s", path);
    }
    digest_end(context, digest);
    return result;
}

bool digest_is_valid(const char *text)
{
    return strspn(text, "0123456789abcdef") == DIGEST_SIZE - 1 && text[DIGEST_SIZE - 1] == '\0';
}
