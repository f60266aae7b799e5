#include "unit.h"

#include "base/fs.h"
#include "egress/authority.h"

#include <openssl/core_names.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#define auto_authorities auto_with(authorities_fini)

static int sign(const struct authority *authority, const char *name, bool on_curve, struct buf *der)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    uint8_t point[65];

    require(
        EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_PUB_KEY, point, sizeof point, NULL));
    EVP_PKEY_free(key);
    point[sizeof point - 1] ^= !on_curve;
    return authority_sign(authority, name, (struct hutch_bytes){point, sizeof point}, der,
                          &failure);
}

/* As a strict client would, whose clock is a day behind. */
static bool verifies(const struct buf *der, const struct authority *root, const char *name)
{
    X509 *leaf = d2i_X509(NULL, &(const uint8_t *){der->data}, (long)der->size);
    X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    bool verified;

    X509_STORE_add_cert(store, root->certificate);
    X509_STORE_CTX_init(context, store, leaf, NULL);
    X509_STORE_CTX_set_purpose(context, X509_PURPOSE_SSL_SERVER);
    X509_STORE_CTX_set_flags(context, X509_V_FLAG_X509_STRICT);
    X509_STORE_CTX_set_time(context, 0, time(NULL) - 86400);
    X509_VERIFY_PARAM_set1_host(X509_STORE_CTX_get0_param(context), name, 0);
    verified = X509_verify_cert(context) == 1 && !X509_check_ca(leaf);
    X509_STORE_CTX_free(context);
    X509_STORE_free(store);
    X509_free(leaf);
    return verified;
}

static void a_leaf_is_good_for_its_name_alone(void **state)
{
    const char *names[] = {"api.example.com", fs_path("%060d.%060d.example.com", 0, 0)};
    auto_authorities struct authorities all = {0};

    assert_ok(authorities_init(&all, ".", &failure));
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        auto_buf struct buf der = {0};

        assert_ok(sign(all.current, names[i], true, &der));
        assert_true(verifies(&der, all.current, names[i]));
        assert_false(verifies(&der, all.current, "example.com"));
    }
    assert_refused(sign(all.current, names[0], false, &(struct buf){0}), HUTCH_ERR_INTERNAL,
                   "cannot make a certificate");
}

static void a_rotation_keeps_the_old_authority(void **state)
{
    auto_authorities struct authorities before = {0}, after = {0};
    auto_buf struct buf der = {0};
    const struct authority *old;
    struct stat status;

    assert_ok(authorities_init(&before, ".", &failure));
    old = before.current;
    authorities_add(&before, authority_create(&before, &failure));

    assert_ok(authorities_init(&after, ".", &failure));
    assert_string_equal(after.current->pem, before.current->pem);
    assert_ok(sign(authorities_find(&after, old->id), "example.com", true, &der));
    assert_true(verifies(&der, old, "example.com"));
    assert_false(verifies(&der, after.current, "example.com"));
    assert_true(stat("ca/current", &status) == 0 && (status.st_mode & 0777) == 0600);
}

static void a_damaged_file_is_named_and_left(void **state)
{
    auto_authorities struct authorities before = {0}, after = {0};

    assert_ok(authorities_init(&before, ".", &failure));
    assert_ok(truncate("ca/current", 300));
    assert_refused(authorities_init(&after, ".", &failure), HUTCH_ERR_INTERNAL, before.current->id);
    assert_ok(access(fs_path("ca/%s", before.current->id), F_OK));
}

int authority_tests(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_leaf_is_good_for_its_name_alone),
        folder_test(a_rotation_keeps_the_old_authority),
        folder_test(a_damaged_file_is_named_and_left),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
