#include "unit.h"

#include "gate/http/carry.h"
#include "gate/inject.h"

#define ONE(text) ((struct hutch_strings){(const char *const[]){text}, 1})
#define RULE ONE("https://example.com/")

static const struct swap swap = {"PH", "a/b c"};

static void assert_header(const char *text, const char *expected)
{
    auto_buf struct buf out = {0};

    assert_int_equal(inject_header(text, swap, &out), expected != NULL);
    assert_string_equal(buf_text(&out), expected ?: "");
}

static void assert_query(const char *target, const char *expected)
{
    auto_buf struct buf out = {0};

    assert_int_equal(inject_query(target, "key", swap, &out), expected != NULL);
    assert_string_equal(buf_text(&out), expected ?: "");
}

static void the_first_placeholder_in_a_header_is_replaced(void **state)
{
    assert_header("Bearer PH", "Bearer a/b c");
    assert_header("PH,PH", "a/b c,PH");
    assert_header("Bearer ph", NULL);
    assert_header("", NULL);
}

static void basic_credentials_are_opened_and_closed_again(void **state)
{
    assert_header("Basic dTpQSA==", "Basic dTphL2IgYw=="); /* u:PH */
    assert_header("basic  dTpQSA", "basic  dTphL2IgYw==");
    assert_header("Basic UEg6", "Basic YS9iIGM6");         /* PH: */
    assert_header("Basic ADpQSAo=", "Basic ADphL2IgYwo="); /* a NUL before, and a newline after */

    assert_header("Basic dTpw", NULL);
    assert_header("Bearer dTpQSA==", NULL);
    assert_header("Basic dTpQSA==, more", NULL);
    assert_header("Basic dTpQSA!!", NULL);
    assert_header("Basic dTpQSAAAA", NULL);
    assert_header("Basic ", NULL);
    assert_header("Basic ====", NULL);
}

static void only_the_named_parameter_is_replaced(void **state)
{
    assert_query("/PH?a=PH&key=x&key=<PH>&key=PH", "/PH?a=PH&key=x&key=<a%2Fb%20c>&key=PH");
    assert_query("/key=PH", NULL);
    assert_query("/a&key=PH?b", NULL);
    assert_query("/?monkey=PH&keys=PH&key&PH", NULL);
    assert_query("/?next=/?key=PH", NULL);
    assert_query("/?key=x;echo=PH", NULL);
    assert_query("/?", NULL);
}

/* The keyring has A and B, which each set a header, and C, whose placeholder goes in the same. */
static void assert_carried(const char *given, const char *name, const char *expected)
{
    const struct hutch_binding sets = {RULE, "Key: <{}>"}, replaces = {RULE, NULL, ONE("Key")};
    const struct inner_gate_secret *secrets[] = {
        &(struct inner_gate_secret){"A", "PA", &sets, {"a", 1}},
        &(struct inner_gate_secret){"B", "PB", &sets, {"b", 1}},
        &(struct inner_gate_secret){"C", "PC", &replaces, {"c", 1}},
    };
    auto_with(head_fini) struct head head = {0};
    struct needles needles = {0};
    struct cargo cargo;

    assert_ok(keyring_set(secrets, ARRAY_SIZE(secrets), &failure));
    head.target = head_store(&head, "/", 1);
    head_add(&head, "KEY", given);
    head_add(&head, "Range", "bytes=0-1");
    cargo = carry_secrets(&head, &(struct policy_request){"GET", true, "example.com", 443, "/"},
                          &needles);
    assert_int_equal(cargo.count, 1);
    assert_string_equal(cargo.keys[0]->secret->name, name);
    assert_int_equal(head.count, 2);
    assert_string_equal(head_text(&head, head.fields[0].value), expected);
    assert_string_equal(head_text(&head, head.fields[1].value), "identity");
    assert_ok(keyring_set(NULL, 0, &failure));
}

static void a_placeholder_chooses_among_secrets_for_one_header(void **state)
{
    assert_carried("none", "A", "<a>");
    assert_carried("PB", "B", "<b>");
    assert_carried("(PC)", "C", "(c)");
}

int inject_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_placeholder_in_a_header_is_replaced),
        cmocka_unit_test(basic_credentials_are_opened_and_closed_again),
        cmocka_unit_test(only_the_named_parameter_is_replaced),
        cmocka_unit_test(a_placeholder_chooses_among_secrets_for_one_header),
    };

    return cmocka_run_group_tests_name("inject", tests, NULL, NULL);
}
