#include "archive/key.h"

#include "archive/format.h"
#include "base/fs.h"
#include "base/mem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <pthread.h>

#define PEM_MAX (4 * KiB)
#define LIST_MAX MiB

#define statement(part, digest) mem_printf(ARCHIVE_MAGIC "%s %s", part, digest)

/* With sound arguments, OpenSSL only fails for want of memory or of entropy. */
static void must(bool succeeded)
{
    if (!succeeded)
        abort();
}

static int generate(const char *path, struct error *err)
{
    EVP_PKEY *pair = mem_check(EVP_PKEY_Q_keygen(NULL, NULL, "ED25519"));
    BIO *pem = mem_check(BIO_new(BIO_s_secmem()));
    char *text;
    long size;
    int result;

    must(PEM_write_bio_PrivateKey(pem, pair, NULL, NULL, 0, NULL, NULL));
    size = BIO_get_mem_data(pem, &text);
    result = fs_replace(path, text, (size_t)size, 0600, err);
    BIO_free(pem);
    EVP_PKEY_free(pair);
    return result;
}

static int provide(const char *path, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int result;

    pthread_mutex_lock(&lock);
    result = access(path, F_OK) < 0 && errno == ENOENT ? generate(path, err) : 0;
    pthread_mutex_unlock(&lock);
    return result;
}

int archive_key_open(struct archive_key *key, const char *state_dir, struct error *err)
{
    const char *path = fs_path("%s/archive.key", state_dir);
    auto_buf struct buf text = {.wipes = true};
    char no_password[] = "";
    BIO *pem;

    if (provide(path, err) < 0 || fs_read(path, PEM_MAX, &text, err) < 0)
        return -1;
    pem = mem_check(BIO_new_mem_buf(buf_text(&text), -1));
    key->pair = PEM_read_bio_PrivateKey(pem, NULL, NULL, no_password);
    BIO_free(pem);
    ERR_clear_error();
    if (!key->pair || !EVP_PKEY_is_a(key->pair, "ED25519"))
        return error_set(err, HUTCH_ERR_INVALID_STATE,
                         "%s is no Ed25519 key in PEM; remove it to have a new one made", path);
    must(EVP_PKEY_get_raw_public_key(key->pair, key->public, &(size_t){sizeof key->public}));
    return 0;
}

void archive_key_fini(struct archive_key *key)
{
    EVP_PKEY_free(take_ptr(key->pair));
}

void archive_key_spell(const uint8_t public[ARCHIVE_KEY_SIZE], char text[ARCHIVE_KEY_TEXT_SIZE])
{
    for (size_t i = 0; i < ARCHIVE_KEY_SIZE; i++)
        snprintf(text + 2 * i, 3, "%02x", public[i]);
}

/* A line that is not understood fails, or a slip would quietly cost an import its memory. */
static int search(const char *path, char *list, const char *wanted, bool *found, struct error *err)
{
    for (unsigned number = 1; list; number++) {
        char *line = strsep(&list, "\n");
        char *key = line + strspn(line, " \t");

        key[strcspn(key, " \t\r#")] = '\0';
        if (*key && !digest_is_valid(key))
            return error_set(err, HUTCH_ERR_INVALID_STATE,
                             "%s:%u is not a key as 'hutch snapshot key' prints it", path, number);
        *found |= strcmp(key, wanted) == 0;
    }
    return 0;
}

int archive_key_judge(const uint8_t public[ARCHIVE_KEY_SIZE], const char *state_dir,
                      const struct archive_settings *settings, bool *trusted, struct error *err)
{
    const char *path = settings->trusted_keys ?: fs_path("%s/trusted-keys", state_dir);
    auto_with(archive_key_fini) struct archive_key own = {0};
    auto_buf struct buf list = {0};
    char text[ARCHIVE_KEY_TEXT_SIZE];

    if (archive_key_open(&own, state_dir, err) < 0)
        return -1;
    *trusted = memcmp(own.public, public, sizeof own.public) == 0;
    if (fs_read(path, LIST_MAX, &list, err) < 0)
        return err->errnum == ENOENT && !settings->trusted_keys ? 0 : -1;
    archive_key_spell(public, text);
    return search(path, buf_text(&list), text, trusted, err);
}

void archive_key_sign(const struct archive_key *key, const char *part, const char *digest,
                      uint8_t signature[ARCHIVE_SIGNATURE_SIZE])
{
    auto_free char *text = statement(part, digest);
    EVP_MD_CTX *context = mem_check(EVP_MD_CTX_new());

    must(EVP_DigestSignInit(context, NULL, NULL, NULL, key->pair) == 1 &&
         EVP_DigestSign(context, signature, &(size_t){ARCHIVE_SIGNATURE_SIZE}, (uint8_t *)text,
                        strlen(text)) == 1);
    EVP_MD_CTX_free(context);
}

bool archive_key_verify(const uint8_t public[ARCHIVE_KEY_SIZE], const char *part,
                        const char *digest, const uint8_t signature[ARCHIVE_SIGNATURE_SIZE])
{
    auto_free char *text = statement(part, digest);
    EVP_PKEY *key = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, public, ARCHIVE_KEY_SIZE);
    EVP_MD_CTX *context = mem_check(EVP_MD_CTX_new());
    bool sound = key && EVP_DigestVerifyInit(context, NULL, NULL, NULL, key) == 1 &&
                 EVP_DigestVerify(context, signature, ARCHIVE_SIGNATURE_SIZE, (uint8_t *)text,
                                  strlen(text)) == 1;

    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    ERR_clear_error();
    return sound;
}
