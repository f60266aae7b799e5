#include "base/base64.h"

#include "base/mem.h"

#include <openssl/evp.h>

void base64_encode(struct buf *out, const void *data, size_t size)
{
    uint8_t *room = buf_reserve(out, (size + 2) / 3 * 4 + 1);

    out->size += (size_t)EVP_EncodeBlock(room, data, (int)size);
}

int base64_decode(struct buf *out, const char *text, size_t size, struct error *err)
{
    EVP_ENCODE_CTX *decoder = mem_check(EVP_ENCODE_CTX_new());
    uint8_t *room = buf_reserve(out, size + 1);
    int most = 0, rest = 0;
    bool sound;

    /* OpenSSL takes a dash for the end of the data, and drops what follows. */
    EVP_DecodeInit(decoder);
    sound = !memchr(text, '-', size) &&
            EVP_DecodeUpdate(decoder, room, &most, (const uint8_t *)text, (int)size) >= 0 &&
            EVP_DecodeFinal(decoder, room + most, &rest) >= 0;
    EVP_ENCODE_CTX_free(decoder);
    if (!sound)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "the data is not base64, in the standard alphabet and with padding");
    out->size += (size_t)most + (size_t)rest;
    return 0;
}
