#include "egress/authority.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#define CURRENT "current"
#define CURVE "P-256"
#define SERIAL_BITS 127
#define AUTHORITY_DAYS (20 * 365)
#define LEAF_DAYS 30
#define BACKDATED_DAYS 2 /* for a guest whose clock is behind */

struct extension {
    int id;
    const char *value;
};

static void bio_release(BIO **bio)
{
    BIO_free(*bio);
}

static int crypto_error(struct error *err, const char *what)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    ERR_clear_error();
    return error_set(err, HUTCH_ERR_INTERNAL, "%s: %s", what, reason ?: "OpenSSL gave no reason");
}

static bool add_name(X509 *certificate, const char *field, const char *value)
{
    return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_UTF8,
                                      (const unsigned char *)value, -1, -1, 0);
}

static bool set_serial(X509 *certificate)
{
    BIGNUM *number = BN_new();
    bool set = number && BN_rand(number, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
               BN_to_ASN1_INTEGER(number, X509_get_serialNumber(certificate));

    BN_free(number);
    return set;
}

/* Strict verifiers, Python's among them, want both key identifiers. */
static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extension)
{
    X509V3_CTX context = {0};

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    for (; extension->id; extension++) {
        X509_EXTENSION *made =
            X509V3_EXT_nconf_nid(NULL, &context, extension->id, extension->value);
        bool added = made && X509_add_ext(certificate, made, -1);

        X509_EXTENSION_free(made);
        if (!added)
            return false;
    }
    return true;
}

/* An issuer that has no certificate yet signs its own. */
static X509 *issue(const struct authority *issuer, const char *common_name, EVP_PKEY *key, int days,
                   const struct extension *extensions)
{
    X509 *made = X509_new(), *parent = issuer->certificate ?: made;

    if (made && key && X509_set_version(made, X509_VERSION_3) && set_serial(made) &&
        add_name(made, "O", "hutch") && (!common_name || add_name(made, "CN", common_name)) &&
        X509_set_issuer_name(made, X509_get_subject_name(parent)) &&
        X509_time_adj_ex(X509_getm_notBefore(made), -BACKDATED_DAYS, 0, NULL) &&
        X509_time_adj_ex(X509_getm_notAfter(made), days, 0, NULL) && X509_set_pubkey(made, key) &&
        add_extensions(made, parent, extensions) && X509_sign(made, issuer->key, EVP_sha256()))
        return made;
    X509_free(made);
    return NULL;
}

static EVP_PKEY *key_from_point(struct hutch_bytes point)
{
    OSSL_PARAM params[] = {
        OSSL_PARAM_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, (char *)CURVE, sizeof CURVE - 1),
        OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_PUB_KEY, (void *)point.data, point.size),
        OSSL_PARAM_END,
    };
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "EC", NULL);
    EVP_PKEY *key = NULL;

    if (context && EVP_PKEY_fromdata_init(context) > 0)
        EVP_PKEY_fromdata(context, &key, EVP_PKEY_PUBLIC_KEY, params);
    EVP_PKEY_CTX_free(context);
    return key;
}

int authority_sign(const struct authority *authority, const char *name, struct hutch_bytes point,
                   struct buf *certificate, struct error *err)
{
    auto_free char *alternative = mem_printf("DNS:%s", name);
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_alt_name, alternative},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {0},
    };
    EVP_PKEY *key = key_from_point(point);
    X509 *leaf =
        issue(authority, strlen(name) <= ub_common_name ? name : NULL, key, LEAF_DAYS, extensions);
    uint8_t *der = NULL;
    int size = leaf ? i2d_X509(leaf, &der) : 0;

    buf_append(certificate, der, (size_t)MAX(size, 0));
    OPENSSL_free(der);
    X509_free(leaf);
    EVP_PKEY_free(key);
    return size > 0 ? 0 : crypto_error(err, "cannot make a certificate");
}

/* The files. */

static void authority_free(struct authority *authority)
{
    X509_free(authority->certificate);
    EVP_PKEY_free(authority->key);
    free(authority->pem);
    free(authority);
}

static bool describe(struct authority *authority)
{
    auto_with(bio_release) BIO *text = BIO_new(BIO_s_mem());
    char *pem;
    long size;

    if (!authority->certificate || !authority->key ||
        !X509_check_private_key(authority->certificate, authority->key) ||
        !PEM_write_bio_X509(text, authority->certificate))
        return false;
    size = BIO_get_mem_data(text, &pem);
    authority->pem = mem_printf("%.*s", (int)size, pem);
    snprintf(authority->subject_hash, sizeof authority->subject_hash, "%08lx",
             X509_subject_name_hash(authority->certificate));
    return true;
}

static int save(const struct authority *authority, const char *folder, struct error *err)
{
    const char *path = fs_path("%s/%s", folder, authority->id);
    const char *draft = fs_path("%s/.%s", folder, authority->id);
    auto_with(bio_release) BIO *text = BIO_new(BIO_s_secmem());
    char *pem;
    long size;

    if (!PEM_write_bio_PrivateKey(text, authority->key, NULL, NULL, 0, NULL, NULL) ||
        !PEM_write_bio_X509(text, authority->certificate))
        return crypto_error(err, "cannot write a certificate authority");
    size = BIO_get_mem_data(text, &pem);
    if (fs_replace(path, pem, (size_t)size, 0600, err) < 0)
        return -1;
    if (symlink(authority->id, draft) < 0 || rename(draft, fs_path("%s/" CURRENT, folder)) < 0)
        return error_sys(err, "cannot make %s current", path);
    return 0;
}

struct authority *authority_create(const struct authorities *authorities, struct error *err)
{
    static const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {0},
    };
    struct authority *authority = mem_new(struct authority);
    auto_free char *name = NULL;

    random_id(authority->id);
    name = mem_printf("hutch sandbox CA %s", authority->id);
    authority->key = EVP_EC_gen(CURVE);
    authority->certificate = issue(authority, name, authority->key, AUTHORITY_DAYS, extensions);
    if (!describe(authority))
        crypto_error(err, "cannot make a certificate authority");
    else if (save(authority, authorities->folder, err) == 0)
        return authority;
    authority_free(authority);
    return NULL;
}

void authorities_add(struct authorities *authorities, struct authority *authority)
{
    list_append(&authorities->all, &authority->node);
    authorities->current = authority;
}

static int load(void *arg, const char *id, struct error *err)
{
    struct authorities *authorities = arg;
    const char *path = fs_path("%s/%s", authorities->folder, id);
    auto_with(bio_release) BIO *file = NULL;
    struct authority *authority;

    if (strlen(id) != ID_LENGTH)
        return 0;
    file = BIO_new_file(path, "re");
    authority = mem_new(struct authority);
    memcpy(authority->id, id, ID_SIZE);
    authority->key = file ? PEM_read_bio_PrivateKey(file, NULL, NULL, "") : NULL;
    authority->certificate = file ? PEM_read_bio_X509(file, NULL, NULL, "") : NULL;
    list_append(&authorities->all, &authority->node);
    if (!describe(authority))
        return error_set(err, HUTCH_ERR_INTERNAL,
                         "%s is damaged; restore it, or remove it and lose HTTPS in the sandboxes "
                         "that trust it",
                         path);
    return 0;
}

int authorities_init(struct authorities *authorities, const char *state_dir, struct error *err)
{
    char current[ID_SIZE] = "";
    struct authority *first;

    list_init(&authorities->all);
    authorities->folder = mem_printf("%s/ca", state_dir);
    if (fs_make_dirs(authorities->folder, 0700, err) < 0 ||
        fs_each(authorities->folder, load, authorities, err) < 0)
        return -1;
    if (readlink(fs_path("%s/" CURRENT, authorities->folder), current, ID_LENGTH) > 0)
        authorities->current = authorities_find(authorities, current);
    if (authorities->current)
        return 0;
    first = authority_create(authorities, err);
    if (!first)
        return -1;
    authorities_add(authorities, first);
    return 0;
}

void authorities_fini(struct authorities *authorities)
{
    if (!authorities->folder)
        return;
    list_each (authority, &authorities->all, struct authority, node)
        authority_free(authority);
    free(authorities->folder);
}

const struct authority *authorities_find(const struct authorities *authorities, const char *id)
{
    list_each (authority, &authorities->all, struct authority, node) {
        if (text_equal(authority->id, id))
            return authority;
    }
    return NULL;
}
