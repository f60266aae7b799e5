#include "unit.h"

#include "base/mem.h"
#include "base/text.h"
#include "policy/explain.h"

#define RANDOM_RULES 20000

static void check_round_trip(const struct rule *rule)
{
    auto_with(rule_fini) struct rule again;

    assert_ok(rule_parse(&again, rule->text, rule->deny, &failure));
    assert_string_equal(again.text, rule->text);
    assert_int_equal(again.kind, rule->kind);
    assert_int_equal(again.port, rule->port);
    assert_int_equal(again.scheme, rule->scheme);
    assert_true(text_equal(again.pattern, rule->pattern));
    assert_true(text_equal(again.prefix, rule->prefix));
    assert_true(text_equal(again.methods, rule->methods));
    assert_memory_equal(&again.range, &rule->range, sizeof again.range);
}

static void every_form_has_one_spelling(void **state)
{
    static const struct {
        const char *written, *canonical;
        enum rule_kind kind;
        bool deny;
    } examples[] = {
        {"Example.COM.", "example.com", RULE_WEB},
        {" \texample.com\r\n", "example.com", RULE_WEB},
        {"\ufeff\u00a0example.com\u200b\u3000", "example.com", RULE_WEB},
        {"B\u00dccher.example", "xn--bcher-kva.example", RULE_WEB},
        {"bu\u0308cher\u3002example", "xn--bcher-kva.example", RULE_WEB},
        {"*.fa\u00df.example:8443", "*.xn--fa-hia.example:8443", RULE_WEB},
        {"example.com:443", "example.com:443", RULE_WEB},
        {"1.2.example", "1.2.example", RULE_WEB},
        {"*", "*", RULE_WEB, true},
        {"HTTPS://Example.com:443", "https://example.com/", RULE_WEB},
        {"https://example.com:443/a", "https://example.com:443/a", RULE_WEB, true},
        {"http://example.com:80/V1/", "http://example.com/V1/", RULE_WEB},
        {"http://example.com:443/", "http://example.com:443/", RULE_WEB},
        {"https://a.example/%7eme/%40s%2fn/\u00e9", "https://a.example/~me/@s%2Fn/%C3%A9",
         RULE_WEB},
        {"get, head,GET  https://*.example.com/v1", "GET,HEAD https://*.example.com/v1", RULE_WEB},
        {"DELETE https://*", "DELETE https://*/", RULE_WEB, true},
        {"tls://example.com:443/", "tls://example.com", RULE_TLS},
        {"tls://example.com:993", "tls://example.com:993", RULE_TLS},
        {"TCP://*.example.com:22", "tcp://*.example.com:22", RULE_TCP},
        {"tcp://example.com", "tcp://example.com", RULE_TCP, true},
        {"198.51.100.7/32", "198.51.100.7", RULE_ADDRESS},
        {"tcp://198.51.100.0/24:65535", "198.51.100.0/24:65535", RULE_ADDRESS},
        {"udp://198.51.100.0/24:123", "udp://198.51.100.0/24:123", RULE_UDP},
        {"udp://198.51.100.7", "udp://198.51.100.7", RULE_UDP, true},
        {"Public", "public", RULE_PUBLIC},
    };

    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        auto_with(rule_fini) struct rule rule;

        assert_ok(rule_parse(&rule, examples[i].written, examples[i].deny, &failure));
        assert_string_equal(rule.text, examples[i].canonical);
        assert_int_equal(rule.kind, examples[i].kind);
        check_round_trip(&rule);
    }
}

static void a_bad_rule_is_named_with_its_cause(void **state)
{
    static const char *const examples[][2] = {
        {"", "empty"},
        {" \u00a0", "empty"},
        {"2001:db8::1", "no IPv6"},
        {"2001:db8::/32", "no IPv6"},
        {"[2001:db8::1]:443", "no IPv6"},
        {"https://[::1]/", "no IPv6"},
        {"::ffff:198.51.100.7", "no IPv6"},
        {"example.com:80:443", "':' too many"},
        {"198.51.100.7/24", "write 198.51.100.0/24 for the range"},
        {"198.51.100.0:80/24", "port comes last"},
        {"198.51.100.*", "like 198.51.100.0/24"},
        {"198.51.100", "four numbers"},
        {"0x7f.1", "cannot end in a number"},
        {"\uff11.\uff12.\uff13.\uff14", "cannot end in a number"},
        {"https://198.51.100.7/v1", "write 198.51.100.7:443"},
        {"tls://198.51.100.7:993", "write 198.51.100.7:993"},
        {"udp://198.51.100.7", "udp://198.51.100.7:123"},
        {"udp://example.com:123", "needs an address"},
        {"tcp://example.com", "tcp://example.com:22"},
        {"example.com:0", "1 to 65535"},
        {"example.com:65536", "1 to 65535"},
        {"example.com:", "1 to 65535"},
        {"example.com:80,443", "one number"},
        {"example.com:*", "one number"},
        {"public:443", "0.0.0.0/0:PORT"},
        {"public.", "stands alone"},
        {"api.*.example.com", "*.example.com"},
        {"*example.com", "whole labels"},
        {"*.", "name is missing"},
        {".example.com", "write *.example.com"},
        {"example..com", "dot too many"},
        {"a.example,b.example", "one rule at a time"},
        {"a.example b.example", "one rule at a time"},
        {"a.example https://b.example/", "one rule at a time"},
        {"GET example.com", "GET,HEAD https://"},
        {"\"example.com\"", "only letters"},
        {"\u2603\u200d.example", "international"},
        {"ssh://example.com", "tcp://NAME:PORT"},
        {"https:/example.com", "the schemes are"},
        {"https://", "name is missing"},
        {"example.com/v1", "write https://example.com/"},
        {"tls://example.com/v1", "has a path"},
        {"https://example.com/v1?key=1", "query"},
        {"https://example.com?key=1", "query"},
        {"https://example.com/#top", "fragment"},
        {"https://example.com/v1/*", "no wildcards"},
        {"https://example.com/my files", "%20"},
        {"https://example.com/a/../b", "servers disagree"},
        {"https://example.com/a/%2e", "servers disagree"},
        {"https://example.com/a//b", "servers disagree"},
        {"https://example.com/a;b", "servers disagree"},
        {"https://example.com/a\\b", "servers disagree"},
        {"https://example.com/100%", "servers disagree"},
    };
    struct rule rule;

    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        auto_free char *named = mem_printf("allow rule '%s': ", examples[i][0]);

        assert_refused(rule_parse(&rule, examples[i][0], false, &failure),
                       HUTCH_ERR_INVALID_ARGUMENT, examples[i][1]);
        assert_contains(failure.message, named);
    }
}

static void an_error_is_safe_to_show(void **state)
{
    auto_free char *endless = mem_printf("https://example.com/%0*d", RULE_TEXT_MAX, 0);
    struct rule rule;

    assert_refused(rule_parse(&rule, "https://me:hunter2@example.com/", true, &failure),
                   HUTCH_ERR_INVALID_ARGUMENT, "deny rule 'https://...@example.com/': a user or");
    assert_refused(rule_parse(&rule, "a\033[2J\nb\xff", false, &failure),
                   HUTCH_ERR_INVALID_ARGUMENT, "'a\\x1b[2J\\x0ab\\xff'");
    assert_refused(rule_parse(&rule, endless, false, &failure), HUTCH_ERR_INVALID_ARGUMENT,
                   "000...': a rule has at most 1024");
}

static void append_random_rule(struct buf *text, uint64_t *seed)
{
    static const char *const slots[][8] = {
        {"", "", "", "", "", "GET ", "put,Get ", "\u00a0"},
        {"", "", "https://", "https://", "http://", "tls://", "tcp://", "udp://"},
        {"a.example", "*.A.example.", "*", "\u00e9.example", "192.0.2.0", "192.0.2.0/24", "public",
         "[::1]"},
        {"", "", "", "", ":80", ":443", ":0022", ":0"},
        {"", "", "", "/", "/a", "/A/%2f/", "/%2541", "/\u00e9+%2b"},
    };
    static const char noise[] = " ,:/.*%@[]?#;\\a0\xc3\x01";

    for (size_t i = 0; i < ARRAY_SIZE(slots); i++)
        buf_printf(text, "%s", slots[i][roll(seed, ARRAY_SIZE(slots[i]))]);
    for (size_t edits = roll(seed, 3); edits > 0; edits--)
        text->data[roll(seed, text->size)] = (uint8_t)noise[roll(seed, sizeof noise - 1)];
}

static void random_text_round_trips_or_is_refused(void **state)
{
    struct policy *empty =
        policy_parse((struct hutch_strings){0}, (struct hutch_strings){0}, &failure);
    uint64_t seed = 1;
    size_t parsed = 0;

    for (int i = 0; i < RANDOM_RULES; i++) {
        auto_buf struct buf text = {0}, reason = {0};
        auto_with(rule_fini) struct rule rule;
        struct verdict verdict;

        append_random_rule(&text, &seed);
        if (rule_parse(&rule, buf_text(&text), roll(&seed, 2), &failure) == 0) {
            check_round_trip(&rule);
            parsed++;
        } else {
            assert_int_equal(failure.code, HUTCH_ERR_INVALID_ARGUMENT);
            assert_true(text_is_utf8(failure.message, strlen(failure.message)));
        }
        policy_explain(empty, (struct ranges){0}, buf_text(&text), NULL, &verdict, &reason,
                       &failure);
        assert_false(verdict_allows(verdict));
    }
    assert_in_range(parsed, RANDOM_RULES / 20, RANDOM_RULES / 2);
    policy_free(empty);
}

int policy_rule_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_has_one_spelling),
        cmocka_unit_test(a_bad_rule_is_named_with_its_cause),
        cmocka_unit_test(an_error_is_safe_to_show),
        cmocka_unit_test(random_text_round_trips_or_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
