#include "unit.h"

#include "rpc/value.h"
#include "secret/grant.h"

#define STRINGS(...)                                                                               \
    ((struct hutch_strings){(const char *const[]){__VA_ARGS__},                                    \
                            sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)})
#define NONE ((struct hutch_strings){0})

static struct ev_loop *loop;
static struct store *store;
static struct vault vault;

static void open_vault(void)
{
    store = store_open(loop, "db", &failure);
    require(store);
    vault_init(&vault);
    assert_ok(vault_open(&vault, store, &(struct vault_settings){0}, ".", &failure));
}

static void close_vault(void)
{
    store_close(store);
    vault_fini(&vault);
}

static int set_up(void **state)
{
    if (enter_folder(state) < 0)
        return -1;
    loop = ev_loop_new(0);
    open_vault();
    return 0;
}

static int tear_down(void **state)
{
    close_vault();
    ev_loop_destroy(loop);
    return leave_folder(state);
}

static const struct secret *set(const char *tenant, const char *value, const char *rule)
{
    const struct hutch_secret_set_params params = {
        "K", {value, strlen(value)}, &(struct hutch_binding){STRINGS(rule)}};
    const struct secret *secret =
        vault_set(&vault, (struct actor){tenant, "me"}, &params, &failure);

    require(secret);
    return secret;
}

static void assert_value(const char *tenant, const char *expected)
{
    auto_buf struct buf value = {0};

    assert_true(vault_reveal(&vault, vault_find(&vault, tenant, "K"), &value));
    assert_string_equal(buf_text(&value), expected);
}

static void tenants_do_not_share_names(void **state)
{
    set("a", "first", "example.com");
    assert_null(vault_find(&vault, "b", "K"));
    assert_refused(vault_delete(&vault, "b", "K", &failure), HUTCH_ERR_NOT_FOUND, "no secret 'K'");
    set("b", "second", "example.com");
    close_vault();
    open_vault();
    assert_value("a", "first");
    assert_value("b", "second");
}

static void a_deletion_that_the_disk_refused_can_be_tried_again(void **state)
{
    auto_value struct stored_secret_row *row =
        rpc_value_copy(&rpc_type_secret_row, set("a", "first", "example.com")->row);

    assert_ok(vault_delete(&vault, "a", "K", &failure));
    store_put(store, STORE_SECRETS, "a/K", (struct actor){"a", "me"}, row);
    assert_refused(vault_delete(&vault, "a", "K", &failure), HUTCH_ERR_NOT_FOUND, "no secret 'K'");
    close_vault();
    open_vault();
    assert_null(vault_find(&vault, "a", "K"));
}

static void a_sealed_value_opens_only_unchanged_and_with_its_own_label(void **state)
{
    const struct stored_secret_row *row = set("a", "first", "example.com")->row;
    const struct hutch_bytes parts[] = {row->label, row->sealed};
    auto_buf struct buf value = {0};

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        for (size_t at = 0; at < parts[i].size; at++) {
            ((uint8_t *)parts[i].data)[at] ^= 1;
            assert_false(seal_open(vault.disk_key, row->label, row->sealed, &value));
            ((uint8_t *)parts[i].data)[at] ^= 1;
        }
    }
    assert_false(seal_open(vault.memory_key, row->label, row->sealed, &value));
    assert_true(seal_open(vault.disk_key, row->label, row->sealed, &value));
}

/* Says whether a secret with that binding could be used, and checks what the warning says. */
static bool is_usable(const char *bound, struct hutch_strings allow, struct hutch_strings deny,
                      const char *warning)
{
    auto_value struct stored_grant_list *parsed =
        grants_parse(STRINGS("K"), &(struct stored_grant_list){0}, &failure);
    auto_value struct stored_grant_list *grants = NULL;
    struct policy *policy = policy_parse(allow, deny, &failure);
    auto_buf struct buf lines = {0};
    bool usable;

    set("a", "value", bound);
    grants = grants_rebind(parsed, &vault, "a");
    grants_mark(grants, policy);
    usable = grant_is_usable(grants->all.items[0], policy);
    grants_warn(grants, policy, &vault, "a", &lines);
    assert_int_equal(lines.size > 0, warning != NULL);
    assert_contains(buf_text(&lines), warning ?: "");
    policy_free(policy);
    return usable;
}

static void a_grant_is_usable_where_a_bound_host_is_inspected(void **state)
{
    static const char closed[] = "no rule allows", opaque[] = "keeps the gate out";

    assert_true(is_usable("a.example.com", STRINGS("*.example.com"), NONE, NULL));
    assert_true(is_usable("*.example.com", STRINGS("a.example.com"), NONE, NULL));
    assert_true(is_usable("*.example.com", STRINGS("*.b.example.com"), NONE, NULL));
    assert_true(is_usable("*.example.com:8443", STRINGS("public"), NONE, NULL));

    assert_false(is_usable("a.example.com", NONE, NONE, closed));
    assert_false(is_usable("*.example.com", STRINGS("example.com"), NONE, closed));
    assert_false(is_usable("a.example.com:8443", STRINGS("a.example.com"), NONE, closed));
    assert_false(is_usable("a.example.com", STRINGS("0.0.0.0/0"), NONE, closed));
    assert_false(is_usable("a.example.com", STRINGS("public"), STRINGS("*.example.com"), closed));
    assert_false(is_usable("a.example.com", STRINGS("tcp://a.example.com:443"), NONE, opaque));
    assert_false(
        is_usable("a.example.com", STRINGS("public", "tls://*.example.com"), NONE, opaque));
}

static void binding_changes_public_for_that_host_and_port_alone(void **state)
{
    struct policy *policy = policy_parse(STRINGS("public"), NONE, &failure);

    policy_bind(policy, "https://a.example.com/x");
    assert_int_equal(policy_connect(policy, "a.example.com", 443).access, HUTCH_ACCESS_INSPECTED);
    assert_int_equal(policy_connect(policy, "a.example.com", 22).access, HUTCH_ACCESS_OPAQUE);
    assert_int_equal(policy_connect(policy, "b.example.com", 443).access, HUTCH_ACCESS_OPAQUE);
    policy_unbind(policy);
    assert_int_equal(policy_connect(policy, "a.example.com", 443).access, HUTCH_ACCESS_OPAQUE);
    policy_free(policy);
}

#define vault_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int grant_tests(void)
{
    const struct CMUnitTest tests[] = {
        vault_test(tenants_do_not_share_names),
        vault_test(a_deletion_that_the_disk_refused_can_be_tried_again),
        vault_test(a_sealed_value_opens_only_unchanged_and_with_its_own_label),
        vault_test(a_grant_is_usable_where_a_bound_host_is_inspected),
        cmocka_unit_test(binding_changes_public_for_that_host_and_port_alone),
    };

    return cmocka_run_group_tests_name("grant", tests, NULL, NULL);
}
