#include "unit.h"

#include "base/mem.h"
#include "base/text.h"
#include "policy/explain.h"
#include "policy/warnings.h"

#define DENIED HUTCH_ACCESS_DENIED
#define OPAQUE HUTCH_ACCESS_OPAQUE
#define TLS HUTCH_ACCESS_TLS
#define INSPECTED HUTCH_ACCESS_INSPECTED

/* What use() has parsed. */
static struct policy *policy;

static int forget(void **state)
{
    policy_free(take_ptr(policy));
    return 0;
}

static struct hutch_strings split(char *list, const char *items[POLICY_RULES_MAX + 1])
{
    size_t count = 0;

    while (list && *list && count <= POLICY_RULES_MAX)
        items[count++] = strsep(&list, "|");
    return (struct hutch_strings){items, count};
}

/* Each list has '|' between its rules. */
static int try_to_use(const char *allow, const char *deny)
{
    auto_free char *allowed = mem_strdup(allow), *denied = mem_strdup(deny);
    const char *items[2][POLICY_RULES_MAX + 1];

    policy_free(policy);
    policy = policy_parse(split(allowed, items[0]), split(denied, items[1]), &failure);
    return policy ? 0 : -1;
}

#define use(allow, deny) assert_ok(try_to_use(allow, deny))

/* Returns the sentence, which lasts until the next call. */
static const char *check_method(const char *method, const char *target, enum hutch_access access,
                                const char *rule)
{
    static char sentence[ERROR_MESSAGE_MAX];
    auto_buf struct buf reason = {0};
    struct verdict verdict;

    assert_ok(
        policy_explain(policy, (struct ranges){0}, target, method, &verdict, &reason, &failure));
    if (verdict.access != access || !text_equal(verdict_rule(verdict), rule))
        fail_msg("%s: %s", target, buf_text(&reason));
    assert_true(verdict_allows(verdict) || verdict.reason);
    snprintf(sentence, sizeof sentence, "%s", buf_text(&reason));
    return sentence;
}

#define check(...) check_method(NULL, __VA_ARGS__)

static bool resolves(const char *name)
{
    return verdict_allows(policy_lookup(policy, name));
}

static bool passes(const char *method, const char *name, const char *target)
{
    return verdict_allows(
        policy_request(policy, &(struct policy_request){method, true, name, 443, target}));
}

static void no_rule_means_no_network(void **state)
{
    use("", "");
    check("a.example", DENIED, NULL);
    check("https://a.example/", DENIED, NULL);
    check("192.0.2.1:80", DENIED, NULL);
    check("udp://192.0.2.1:53", DENIED, NULL);
    assert_false(resolves("a.example"));
}

static void each_name_rule_opens_its_own_ports(void **state)
{
    use("a.example|b.example:8443|https://c.example|http://d.example|tls://e.example|"
        "tcp://*.f.example:22",
        "");
    check("http://A.example./x", INSPECTED, "a.example");
    check("https://a.example/x", INSPECTED, "a.example");
    check("a.example:8443", DENIED, NULL);
    check("udp://a.example:443", DENIED, NULL);
    check("http://b.example:8443", INSPECTED, "b.example:8443");
    check("b.example:443", DENIED, NULL);
    check("https://c.example", INSPECTED, "https://c.example/");
    check("c.example:80", DENIED, NULL);
    check("http://c.example:443", DENIED, NULL);
    check("http://d.example", INSPECTED, "http://d.example/");
    check("d.example:443", DENIED, NULL);
    check("https://e.example/x", TLS, "tls://e.example");
    check("http://e.example:443/x", DENIED, NULL);
    check("tcp://x.f.example:22", OPAQUE, "tcp://*.f.example:22");
    check("tcp://f.example:22", DENIED, NULL);
}

static void address_rules_allow_one_protocol_and_no_name(void **state)
{
    use("192.0.2.0/25|198.51.100.7:22|udp://203.0.113.1:123", "");
    check("192.0.2.127:9", OPAQUE, "192.0.2.0/25");
    check("192.0.2.128:9", DENIED, NULL);
    check("udp://192.0.2.1:9", DENIED, NULL);
    check("tcp://198.51.100.7:22", OPAQUE, "198.51.100.7:22");
    check("https://198.51.100.7/", DENIED, NULL);
    check("udp://203.0.113.1:123", OPAQUE, "udp://203.0.113.1:123");
    check("udp://203.0.113.1:124", DENIED, NULL);
    check("203.0.113.1:123", DENIED, NULL);
    use("0.0.0.0/0", "");
    assert_false(resolves("a.example"));
}

static void public_is_tcp_to_all_that_is_not_refused(void **state)
{
    use("public", "");
    assert_true(resolves("a.example"));
    check("a.example:22", OPAQUE, "public");
    check("https://a.example/../x", OPAQUE, "public");
    check("192.0.2.1:22", OPAQUE, "public");
    check("udp://192.0.2.1:443", DENIED, NULL);
    assert_contains(check("10.0.0.1", DENIED, NULL), "it is a private address");
    assert_contains(check("https://[2001:db8::1]/", DENIED, NULL), "no IPv6");
}

static void a_denied_name_is_denied_in_every_form(void **state)
{
    use("public|*.example|tls://a.example:993|tcp://a.example:22|https://a.example/v1",
        "a.example");
    check("https://a.example/v1", DENIED, "a.example");
    check("a.example:993", DENIED, "a.example");
    check("a.example:22", DENIED, "a.example");
    check("a.example:9", DENIED, "a.example");
    assert_string_equal(verdict_rule(policy_lookup(policy, "a.example")), "a.example");
    assert_false(resolves("a.example"));
    assert_true(resolves("b.a.example"));
}

static void a_name_resolves_while_a_port_is_left(void **state)
{
    uint16_t ports[POLICY_PORTS_MAX];

    use("*.example|a.example:443|tcp://a.example:22", "http://*|tls://b.example|a.example:22");
    assert_int_equal(policy_ports(policy, "a.example", ports), 1);
    assert_int_equal(ports[0], 443);
    assert_true(resolves("a.example"));
    assert_int_equal(policy_ports(policy, "b.example", ports), 0);
    assert_false(resolves("b.example"));
    use("public|b.example", "b.example:80|b.example:443");
    assert_int_equal(policy_ports(policy, "b.example", ports), 0);
    assert_true(resolves("b.example"));
}

static void a_denied_address_is_denied_by_every_road(void **state)
{
    struct address wrapped;

    use("public|udp://192.0.2.0/24:123", "192.0.2.1|192.0.2.2:25|udp://192.0.2.3");
    check("192.0.2.1:9", DENIED, "192.0.2.1");
    check("udp://192.0.2.1:123", DENIED, "192.0.2.1");
    check("192.0.2.2:25", DENIED, "192.0.2.2:25");
    check("192.0.2.2:26", OPAQUE, "public");
    check("udp://192.0.2.3:123", DENIED, "udp://192.0.2.3");
    check("192.0.2.3:123", OPAQUE, "public");
    require(address_parse("64:ff9b::192.0.2.1", &wrapped));
    assert_string_equal(verdict_rule(policy_address(policy, &wrapped, 443, false)), "192.0.2.1");

    use("a.example|udp://192.0.2.1:123", "public");
    check("udp://192.0.2.1:123", DENIED, "public");
    check("a.example", DENIED, "public");
    assert_false(resolves("a.example"));
}

static void an_inspected_rule_beats_an_opaque_one(void **state)
{
    use("public|tcp://*.example:443|tls://*.b.example|GET,HEAD https://a.b.example/v1/", "");
    check("x.test", OPAQUE, "public");
    check("c.example", OPAQUE, "tcp://*.example:443");
    check("c.b.example", TLS, "tls://*.b.example");
    check("a.b.example/v1/x?y#z", INSPECTED, "GET,HEAD https://a.b.example/v1/");
    check("https://a.b.example/v2", DENIED, NULL);
    check_method("head", "https://a.b.example/v1", INSPECTED, "GET,HEAD https://a.b.example/v1/");
    check_method("POST", "https://a.b.example/v1", DENIED, NULL);
    check_method("GE", "https://a.b.example/v1", DENIED, NULL);
    assert_false(passes("get", "a.b.example", "/v1"));
}

static void a_denied_path_or_method_forces_inspection(void **state)
{
    use("public|tls://b.example|a.example:8443",
        "https://a.example/admin|DELETE https://b.example");
    check("a.example:443", INSPECTED, "public");
    check("a.example:22", OPAQUE, "public");
    check("c.example:443", OPAQUE, "public");
    check("https://a.example/administer", INSPECTED, "public");
    check("https://a.example/./Admin;x/y", DENIED, "https://a.example/admin");
    check("http://a.example/admin", DENIED, "https://a.example/admin");
    check("https://a.example:8443/admin", DENIED, "https://a.example/admin");
    check("https://b.example/", INSPECTED, "tls://b.example");
    check("http://b.example:443/", DENIED, NULL);
    check_method("DELETE", "https://b.example/", DENIED, "DELETE https://b.example/");
    assert_false(passes("delete", "b.example", "/"));
    assert_true(passes("PUT", "b.example", "/"));
}

static void a_denied_scheme_leaves_the_other(void **state)
{
    use("a.example|a.example:8080", "http://*");
    check("http://a.example/", DENIED, "http://*/");
    check("http://a.example:8080/", DENIED, "http://*/");
    check("https://a.example:8080/", INSPECTED, "a.example:8080");
}

static void an_ambiguous_path_passes_only_where_no_prefix_matters(void **state)
{
    use("https://a.example/v1|b.example|https://c.example/v1|c.example", "https://b.example/admin");
    assert_contains(check("https://a.example/v1/../v2", DENIED, NULL), "servers disagree");
    check("https://a.example/v1/@scope%2fname", INSPECTED, "https://a.example/v1");
    check("https://b.example/x/../y", DENIED, "https://b.example/admin");
    check("https://b.example/@scope%2fname", INSPECTED, "b.example");
    check("https://c.example/v1/../%zz", INSPECTED, "c.example");
}

static void a_bad_target_is_named(void **state)
{
    static const char *const examples[][2] = {
        {"tcp://a.example", "target 'tcp://a.example': tcp:// needs a port"},
        {"192.0.2.0/24", "one address"},
        {"*.example", "only letters"},
        {"ftp://a.example", "the schemes are"},
    };
    auto_buf struct buf reason = {0};
    struct verdict verdict;

    use("public", "");
    for (size_t i = 0; i < ARRAY_SIZE(examples); i++)
        assert_refused(policy_explain(policy, (struct ranges){0}, examples[i][0], NULL, &verdict,
                                      &reason, &failure),
                       HUTCH_ERR_INVALID_ARGUMENT, examples[i][1]);
}

static void doubtful_rules_get_a_warning(void **state)
{
    static const char *const examples[][3] = {
        {"a.example", "*", "'a.example' can never match, because deny rule '*'"},
        {"*.a.example", "*.example", "never match"},
        {"*.example", "*.example", "never match"},
        {"a.example", "http://*|a.example:443", "never match"},
        {"tcp://a.example:22", "public", "never match"},
        {"GET https://a.example/v1/x", "GET,PUT https://a.example/v1", "never match"},
        {"udp://192.0.2.1:53", "192.0.2.0/24", "never match"},
        {"public", "a.example", "dial around"},
        {"192.0.2.1", "https://a.example/admin", "dial around"},
        {"tls://a.example|*.example", "", "'tls://a.example' is overridden by allow rule"},
        {"tcp://*.example:80", "POST http://a.example", "overridden by deny rule"},
        {"*.example", "a.example|http://*", NULL},
        {"example.com", "*.example.com", NULL},
        {"https://a.example/v1", "https://a.example/v1/x|PUT https://a.example", NULL},
        {"GET,PUT https://a.example", "PUT https://a.example", NULL},
        {"192.0.2.0/24", "192.0.2.0/25|192.0.2.0/24:25|udp://192.0.2.0/24", NULL},
        {"a.example|tcp://a.example:22|tls://b.example|public", "", NULL},
    };

    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        use(examples[i][0], examples[i][1]);
        if (policy->warnings.count != (examples[i][2] != NULL))
            fail_msg("%s has %zu warnings", examples[i][0], policy->warnings.count);
        if (examples[i][2])
            assert_contains(policy->warnings.items[0], examples[i][2]);
    }
}

static void a_range_that_is_always_refused_gets_a_warning(void **state)
{
    struct range opened;

    assert_ok(range_parse("10.1.0.0/16", &opened, &failure));
    use("10.0.0.0/8|10.1.2.3|udp://10.2.0.0/16:53|0.0.0.0/0|public|a.example", "127.0.0.1");
    policy_warn_of_refused(policy, (struct ranges){&opened, 1});
    assert_int_equal(policy->warnings.count, 1);
    assert_contains(policy->warnings.items[0], "'udp://10.2.0.0/16:53' can never match");
}

static void rules_ports_and_warnings_are_bounded(void **state)
{
    auto_buf struct buf rules = {0}, ports = {0};

    for (int i = 1; i < POLICY_RULES_MAX; i++)
        buf_printf(&rules, "https://a.example/%0900d|", i);
    use(buf_text(&rules), "*");
    assert_int_equal(policy->warnings.count, WARNINGS_MAX);
    assert_contains(policy->warnings.items[0], "0...' can never match");
    assert_contains(policy->warnings.items[WARNINGS_MAX - 1], "more warnings");
    assert_refused(try_to_use(buf_text(&rules), "*|*"), HUTCH_ERR_INVALID_ARGUMENT, "513 rules");

    for (int i = 1; i <= POLICY_PORTS_MAX; i++)
        buf_printf(&ports, "a.example:%d|tcp://b.example:%d|192.0.2.1:10%d|", i, i, i);
    use(buf_text(&ports), "c.example:99");
    buf_printf(&ports, "c.example:99");
    assert_refused(try_to_use(buf_text(&ports), ""), HUTCH_ERR_INVALID_ARGUMENT, "different ports");
    assert_refused(try_to_use("a.example|b..example", "c.example"), HUTCH_ERR_INVALID_ARGUMENT,
                   "allow rule 'b..example'");
}

int policy_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_rule_means_no_network),
        cmocka_unit_test(each_name_rule_opens_its_own_ports),
        cmocka_unit_test(address_rules_allow_one_protocol_and_no_name),
        cmocka_unit_test(public_is_tcp_to_all_that_is_not_refused),
        cmocka_unit_test(a_denied_name_is_denied_in_every_form),
        cmocka_unit_test(a_name_resolves_while_a_port_is_left),
        cmocka_unit_test(a_denied_address_is_denied_by_every_road),
        cmocka_unit_test(an_inspected_rule_beats_an_opaque_one),
        cmocka_unit_test(a_denied_path_or_method_forces_inspection),
        cmocka_unit_test(a_denied_scheme_leaves_the_other),
        cmocka_unit_test(an_ambiguous_path_passes_only_where_no_prefix_matters),
        cmocka_unit_test(a_bad_target_is_named),
        cmocka_unit_test(doubtful_rules_get_a_warning),
        cmocka_unit_test(a_range_that_is_always_refused_gets_a_warning),
        cmocka_unit_test(rules_ports_and_warnings_are_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, forget);
}
