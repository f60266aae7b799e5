#include "secret/seal.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define NONCE_SIZE 12
#define TAG_SIZE 16
#define MATERIAL_MIN 32
#define MATERIAL_MAX 4096

/* With sound arguments, OpenSSL only fails for want of memory or of entropy. */
static void must(bool succeeded)
{
    if (!succeeded)
        abort();
}

static void spell_hex(const uint8_t *data, size_t size, char *text)
{
    for (size_t i = 0; i < size; i++)
        snprintf(text + 2 * i, 3, "%02x", data[i]);
}

static void derive(const void *material, size_t size, const char *purpose, uint8_t out[32])
{
    must(HMAC(EVP_sha256(), material, (int)size, (const uint8_t *)purpose, strlen(purpose), out,
              NULL));
}

static struct seal_key *key_new(const void *material, size_t size)
{
    struct seal_key *key =
        mmap(NULL, sizeof *key, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint8_t id[32];

    mem_check(key == MAP_FAILED ? NULL : key);
    if (madvise(key, sizeof *key, MADV_DONTDUMP) < 0 || mlock(key, sizeof *key) < 0)
        log_warn("the key of the secrets may be swapped out", "error", strerror(errno));
    derive(material, size, "hutch secrets: key", key->bytes);
    derive(material, size, "hutch secrets: id", id);
    spell_hex(id, sizeof key->id / 2, key->id);
    return key;
}

struct seal_key *seal_key_random(void)
{
    uint8_t material[MATERIAL_MIN];
    struct seal_key *key;

    must(RAND_priv_bytes(material, sizeof material) == 1);
    key = key_new(material, sizeof material);
    explicit_bzero(material, sizeof material);
    return key;
}

struct seal_key *seal_key_read(const char *path, struct error *err)
{
    auto_buf struct buf material = {.wipes = true};
    struct stat status;

    if (fs_read(path, MATERIAL_MAX, &material, err) < 0)
        return NULL;
    if (material.size < MATERIAL_MIN) {
        (void)error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                        "%s has under %d bytes; 'openssl rand -hex 32' makes a key", path,
                        MATERIAL_MIN);
        return NULL;
    }
    if (stat(path, &status) == 0 && status.st_mode & S_IROTH)
        log_warn("every user may read the key of the secrets", "path", path);

    /* A key that has been through an editor or a password manager is still the same key. */
    while (material.size > 0 && isspace(material.data[material.size - 1]))
        material.data[--material.size] = 0;
    return key_new(material.data, material.size);
}

int seal_key_generate(const char *path, struct error *err)
{
    uint8_t material[MATERIAL_MIN];
    char text[2 * sizeof material + 1];
    int result;

    must(RAND_priv_bytes(material, sizeof material) == 1);
    spell_hex(material, sizeof material, text);
    text[sizeof text - 1] = '\n';
    result = fs_replace(path, text, sizeof text, 0600, err);
    explicit_bzero(material, sizeof material);
    explicit_bzero(text, sizeof text);
    return result;
}

void seal_key_free(struct seal_key *key)
{
    if (!key)
        return;
    explicit_bzero(key, sizeof *key);
    munmap(key, sizeof *key);
}

/* Encrypts `in` and writes the tag, or decrypts it and checks the tag. */
static bool run_cipher(const struct seal_key *key, bool encrypt, const uint8_t *nonce,
                       struct hutch_bytes label, struct hutch_bytes in, uint8_t *out, uint8_t *tag)
{
    EVP_CIPHER_CTX *cipher = mem_check(EVP_CIPHER_CTX_new());
    int size;
    bool sound =
        EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->bytes, nonce, encrypt) == 1 &&
        EVP_CipherUpdate(cipher, NULL, &size, label.data, (int)label.size) == 1 &&
        EVP_CipherUpdate(cipher, out, &size, in.data, (int)in.size) == 1 &&
        (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_SIZE, tag) == 1) &&
        EVP_CipherFinal_ex(cipher, out + size, &size) == 1 &&
        (!encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_SIZE, tag) == 1);

    EVP_CIPHER_CTX_free(cipher);
    return sound;
}

void seal_value(const struct seal_key *key, struct hutch_bytes label, struct hutch_bytes value,
                struct buf *sealed)
{
    size_t size = NONCE_SIZE + value.size + TAG_SIZE;
    uint8_t *nonce = buf_reserve(sealed, size), *text = nonce + NONCE_SIZE;

    must(RAND_bytes(nonce, NONCE_SIZE) == 1);
    must(run_cipher(key, true, nonce, label, value, text, text + value.size));
    sealed->size += size;
}

bool seal_open(const struct seal_key *key, struct hutch_bytes label, struct hutch_bytes sealed,
               struct buf *value)
{
    const uint8_t *nonce = sealed.data;
    struct hutch_bytes text;
    uint8_t tag[TAG_SIZE];

    if (sealed.size <= NONCE_SIZE + TAG_SIZE)
        return false;
    text = (struct hutch_bytes){nonce + NONCE_SIZE, sealed.size - NONCE_SIZE - TAG_SIZE};
    memcpy(tag, nonce + sealed.size - TAG_SIZE, TAG_SIZE);
    value->wipes = true;
    if (!run_cipher(key, false, nonce, label, text, buf_reserve(value, text.size), tag))
        return false;
    value->size += text.size;
    return true;
}
