#include "unit.h"

#include "policy/address.h"
#include "policy/name.h"

static const struct ranges none;

static struct address address_of(const char *text)
{
    struct address address;

    require(address_parse(text, &address));
    return address;
}

static struct range range_of(const char *text)
{
    struct range range;

    assert_ok(range_parse(text, &range, &failure));
    return range;
}

static void check_refusal(struct address address, struct ranges opened, const char *words)
{
    const char *refusal = address_refusal(&address, opened);

    if (words ? !refusal || !strstr(refusal, words) : refusal != NULL)
        fail_msg("%s is %s", address_text(&address), refusal ?: "public");
}

/* The address itself, and each way to carry it in an IPv6 one. */
static void check_kin(uint32_t number, struct ranges opened, const char *words)
{
    static const char *const wrappers[][2] = {{"::ffff:", ""}, {"64:ff9b::", ""}, {"2002:", "::1"}};
    char text[ADDRESS_TEXT_SIZE];

    check_refusal(address_from_ipv4(number), opened, words);
    for (size_t i = 0; i < ARRAY_SIZE(wrappers); i++) {
        snprintf(text, sizeof text, "%s%x:%x%s", wrappers[i][0], number >> 16, number & 0xffff,
                 wrappers[i][1]);
        check_refusal(address_of(text), opened, words);
    }
}

static uint32_t number_of(const char *text)
{
    struct address address = address_of(text);

    return address_to_ipv4(&address);
}

static void refused_ipv4_ranges_end_where_they_should(void **state)
{
    static const struct {
        const char *first, *last, *words;
    } spans[] = {
        {"0.0.0.0", "0.255.255.255", "this host"},
        {"10.0.0.0", "10.255.255.255", "private"},
        {"100.64.0.0", "100.127.255.255", "carrier"},
        {"127.0.0.0", "127.255.255.255", "loopback"},
        {"168.63.129.16", "168.63.129.16", "metadata"},
        {"169.254.0.0", "169.254.255.255", "link-local"},
        {"172.16.0.0", "172.31.255.255", "private"},
        {"192.0.0.0", "192.0.0.255", "reserved"},
        {"192.88.99.0", "192.88.99.255", "reserved"},
        {"192.168.0.0", "192.168.255.255", "private"},
        {"198.18.0.0", "198.19.255.255", "benchmarking"},
        {"224.0.0.0", "239.255.255.255", "multicast"},
        {"240.0.0.0", "255.255.255.255", "reserved"},
    };
    struct ranges table = address_refused_ranges();
    uint32_t after_previous = 0;
    size_t listed = 0;

    for (size_t i = 0; i < ARRAY_SIZE(spans); i++) {
        uint32_t first = number_of(spans[i].first), last = number_of(spans[i].last);

        if (after_previous != first) {
            check_kin(after_previous, none, NULL);
            check_kin(first - 1, none, NULL);
        }
        check_kin(first, none, spans[i].words);
        check_kin(last, none, spans[i].words);
        after_previous = last + 1;
    }
    for (size_t i = 0; i < table.count; i++)
        listed += address_is_ipv4(&table.items[i].base);
    assert_int_equal(listed, ARRAY_SIZE(spans));
}

#define ONES ":ffff:ffff:ffff:ffff:ffff:ffff"

static void refused_ipv6_ranges_end_where_they_should(void **state)
{
    static const char *const examples[][2] = {
        {"::", "reserved"},
        {"::1", "loopback"},
        {"::198.51.100.7", "reserved"},
        {"::ffff:0:198.51.100.7", "reserved"},
        {"64:ff9b::1:198.51.100.7", "reserved"},
        {"64:ff9b:1::198.51.100.7", "reserved"},
        {"100::1", "reserved"},
        {"1fff:ffff" ONES, "reserved"},
        {"2000::", NULL},
        {"2000:ffff" ONES, NULL},
        {"2001::", "reserved"}, /* Teredo */
        {"2001:1ff" ONES, "reserved"},
        {"2001:200::", NULL},
        {"3fff:ffff" ONES, NULL},
        {"4000::", "reserved"},
        {"7fff:ffff" ONES, "reserved"},
        {"8000::", "reserved"},
        {"fbff:ffff" ONES, "reserved"},
        {"fc00::", "private"},
        {"fd00:ec2::254", "private"},
        {"fdff:ffff" ONES, "private"},
        {"fe7f:ffff" ONES, "reserved"},
        {"fe80::", "link-local"},
        {"febf:ffff" ONES, "link-local"},
        {"fec0::", "reserved"},
        {"ff00::", "multicast"},
        {"ffff:ffff" ONES, "multicast"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(examples); i++)
        check_refusal(address_of(examples[i][0]), none, examples[i][1]);
}

static void documentation_ranges_are_public(void **state)
{
    check_kin(number_of("192.0.2.1"), none, NULL);
    check_kin(number_of("198.51.100.1"), none, NULL);
    check_kin(number_of("203.0.113.1"), none, NULL);
    check_refusal(address_of("2001:db8::1"), none, NULL);
}

static void the_operator_opens_just_what_is_listed(void **state)
{
    struct range some[] = {range_of("10.1.0.0/16"), range_of("fd00::/64")};
    struct range all_ipv6 = range_of("::/0");
    struct ranges opened = {some, ARRAY_SIZE(some)};

    check_kin(number_of("10.0.255.255"), opened, "private");
    check_kin(number_of("10.1.0.0"), opened, NULL);
    check_kin(number_of("10.1.255.255"), opened, NULL);
    check_kin(number_of("10.2.0.0"), opened, "private");
    check_refusal(address_of("fd00::7"), opened, NULL);
    check_refusal(address_of("fd00:0:0:1::7"), opened, "private");
    check_kin(number_of("127.0.0.1"), (struct ranges){&all_ipv6, 1}, "loopback");
}

static void ranges_are_read_and_written(void **state)
{
    static const char *const good[][2] = {
        {"198.51.100.7", "198.51.100.7"},           {"198.51.100.7/32", "198.51.100.7"},
        {"198.51.100.128/25", "198.51.100.128/25"}, {"0.0.0.0/0", "0.0.0.0/0"},
        {"2001:DB8::/32", "2001:db8::/32"},         {"::ffff:10.0.0.0/104", "10.0.0.0/8"},
    };
    static const char *const bad[][2] = {
        {"", "four numbers"},
        {"10.1", "four numbers"},
        {"010.0.0.1", "leading zeros"},
        {"256.0.0.1", "up to 255"},
        {"10.0.0.0/", "0 to 32"},
        {"10.0.0.0/33", "0 to 32"},
        {"10.0.0.0/-1", "0 to 32"},
        {"10.0.0.0/255.0.0.0", "0 to 32"},
        {"fd00::/129", "0 to 128"},
        {"198.51.100.129/25", "198.51.100.128/25 for the range, or 198.51.100.129 for"},
    };
    struct range range;

    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        range = range_of(good[i][0]);
        assert_string_equal(range_text(&range), good[i][1]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_refused(range_parse(bad[i][0], &range, &failure), HUTCH_ERR_INVALID_ARGUMENT,
                       bad[i][1]);
}

static void names_from_the_wire_have_one_form(void **state)
{
    static const char *const bad[] = {
        "",    ".",   "a..", ".a",        "a..b",   "a b",        "a/b",  "a:80",
        "a@b", "*.a", "a\n", "192.0.2.1", "a.0X7f", "2130706433", "a.0x", "b\u00fccher.example",
    };
    char name[NAME_SIZE], text[NAME_SIZE + 1];

    assert_true(name_normalize("_A-1.3com.Example.COM.junk", 22, name));
    assert_string_equal(name, "_a-1.3com.example.com");
    assert_false(name_normalize("a.example\0.b.example", 20, name));
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        if (name_normalize(bad[i], strlen(bad[i]), name))
            fail_msg("'%s' passed", bad[i]);

    memset(text, 'a', sizeof text);
    assert_true(name_normalize(text, 63, name));
    assert_false(name_normalize(text, 64, name));
    text[63] = text[127] = text[191] = '.';
    assert_true(name_normalize(text, 253, name));
    assert_false(name_normalize(text, 254, name));
    text[253] = '.';
    assert_true(name_normalize(text, 254, name));
}

static void wildcards_match_whole_labels_below(void **state)
{
    assert_true(name_matches("example.com", "example.com"));
    assert_false(name_matches("example.com", "a.example.com"));
    assert_true(name_matches("*.example.com", "a.example.com"));
    assert_true(name_matches("*.example.com", "a.b.example.com"));
    assert_false(name_matches("*.example.com", "example.com"));
    assert_false(name_matches("*.example.com", "badexample.com"));
    assert_false(name_matches("*.example.com", "a.example.com.example.net"));
    assert_true(name_matches("*", "a"));
}

int policy_address_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refused_ipv4_ranges_end_where_they_should),
        cmocka_unit_test(refused_ipv6_ranges_end_where_they_should),
        cmocka_unit_test(documentation_ranges_are_public),
        cmocka_unit_test(the_operator_opens_just_what_is_listed),
        cmocka_unit_test(ranges_are_read_and_written),
        cmocka_unit_test(names_from_the_wire_have_one_form),
        cmocka_unit_test(wildcards_match_whole_labels_below),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
