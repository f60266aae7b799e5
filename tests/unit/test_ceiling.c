#include "unit.h"

#include "policy/ceiling.h"
#include "tenant/tenancy.h"

static bool holds(const char *egress, const char *text)
{
    struct tenancy *tenancy = tenancy_new();
    auto_with(rule_fini) struct rule rule = {0};
    bool held;

    assert_ok(tenancy_set(tenancy, "tenant \"acme\"", "egress", egress, &failure));
    assert_ok(rule_parse(&rule, text, false, &failure));
    assert_true(ceiling_holds(tenancy_ceiling(tenancy, "another"), &rule));
    held = ceiling_holds(tenancy_ceiling(tenancy, "acme"), &rule);
    tenancy_free(tenancy);
    return held;
}

static void a_rule_is_held_only_if_it_grants_no_more(void **state)
{
    /* clang-format off */
    static const struct {
        const char *egress, *within[7], *beyond[7];
    } examples[] = {
        {"any", {"public", "udp://192.0.2.1:53"}},
        {"none", {0}, {"example.com"}},
        {"", {0}, {"example.com"}},
        {"example.com",
         {"Example.COM", "example.com:80", "https://example.com/", "GET http://example.com/a"},
         {"a.example.com", "*.example.com", "example.com:8443", "tls://example.com",
          "tcp://example.com:443", "public"}},
        {"*.example.com",
         {"*.example.com", "a.b.example.com", "*.a.example.com"},
         {"example.com", "*.com", "badexample.com", "192.0.2.1"}},
        {"example.com:80 example.com:443", {"example.com"}},
        {"example.com:443", {"https://example.com/"}, {"example.com"}},
        {"GET, HEAD https://example.com/v1/,example.org",
         {"GET https://example.com/v1/", "HEAD,GET https://example.com/v1/a", "example.org"},
         {"https://example.com/v1/", "GET,PUT https://example.com/v1/", "GET https://example.com/",
          "GET https://example.com/v10", "GET http://example.com:443/v1/", "example.com:443"}},
        {"tls://example.com",
         {"tls://example.com", "https://example.com/a"},
         {"example.com:443", "tcp://example.com:443", "tls://example.com:8443"}},
        {"tcp://example.com:443",
         {"tls://example.com", "example.com:443"},
         {"example.com", "tcp://example.com:22"}},
        {"192.0.2.0/24:22 198.51.100.0/24",
         {"192.0.2.128/25:22", "198.51.100.7", "198.51.100.7:80"},
         {"192.0.2.1", "192.0.2.0/23:22", "udp://198.51.100.7:53", "example.com", "public"}},
        {"udp://192.0.2.0/24:53", {"udp://192.0.2.1:53"}, {"udp://192.0.2.1:54", "192.0.2.1:53"}},
        {"public", {"public", "tcp://example.com:22", "192.0.2.0/24"}, {"udp://192.0.2.1:53"}},
    };
    /* clang-format on */

    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        for (const char *const *rule = examples[i].within; *rule; rule++) {
            if (!holds(examples[i].egress, *rule))
                fail_msg("'%s' is not within '%s'", *rule, examples[i].egress);
        }
        for (const char *const *rule = examples[i].beyond; *rule; rule++) {
            if (holds(examples[i].egress, *rule))
                fail_msg("'%s' is within '%s'", *rule, examples[i].egress);
        }
    }
}

int ceiling_tests(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_rule_is_held_only_if_it_grants_no_more)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
