#include "unit.h"

#include "base/units.h"

struct example {
    const char *text;
    uint64_t value;
};

static void sizes_are_read(void **state)
{
    static const struct example examples[] = {
        {"0", 0}, {"512", 512}, {"512MiB", 512}, {"1.5 GB", 1536}, {"2t", 2 << 20}};
    uint32_t mib;

    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        assert_ok(units_mib(examples[i].text, &mib, &failure));
        assert_int_equal(mib, examples[i].value);
    }
    assert_refused(units_mib("4096T", &mib, &failure), HUTCH_ERR_INVALID_ARGUMENT, "'4096T'");
    assert_refused(units_mib("0.5", &mib, &failure), HUTCH_ERR_INVALID_ARGUMENT, "like 512M");
}

static void durations_are_read(void **state)
{
    static const struct example examples[] = {
        {"250ms", 250}, {"1.001", 1001}, {"10m", 600000}, {"2h", 7200000}, {"7d", 604800000}};
    uint64_t ms;

    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        assert_ok(units_ms(examples[i].text, &ms, &failure));
        assert_int_equal(ms, examples[i].value);
    }
    assert_refused(units_ms("3651d", &ms, &failure), HUTCH_ERR_INVALID_ARGUMENT, "'3651d'");
    assert_refused(units_ms("0.1ms", &ms, &failure), HUTCH_ERR_INVALID_ARGUMENT, "like 500ms");
}

static void counts_and_ratios_have_bounds(void **state)
{
    uint64_t count;
    double ratio;

    for (uint64_t i = 0; i < 4; i++)
        assert_int_equal(units_count((char[]){(char)('0' + i), 0}, 1, 2, &count, &failure),
                         i == 1 || i == 2 ? 0 : -1);
    assert_ok(units_count("18446744073709551615", 0, UINT64_MAX, &count, &failure));
    assert_int_equal(count, UINT64_MAX);
    assert_int_equal(units_count("18446744073709551616", 0, UINT64_MAX, &count, &failure), -1);
    assert_ok(units_ratio("1.5", &ratio, &failure));
    assert_true(ratio == 1.5);
    assert_int_equal(units_ratio("0", &ratio, &failure), -1);
}

static void what_only_strtod_would_take_is_refused(void **state)
{
    static const char *const bad[] = {"", " 1", "-1", "+1", "1e3", "0x10", "nan", "inf", "1x", "."};

    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        assert_int_equal(units_count(bad[i], 0, UINT64_MAX, &(uint64_t){0}, &failure), -1);
        assert_int_equal(units_mib(bad[i], &(uint32_t){0}, &failure), -1);
        assert_int_equal(units_ms(bad[i], &(uint64_t){0}, &failure), -1);
        assert_int_equal(units_ratio(bad[i], &(double){0}, &failure), -1);
    }
}

int units_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read),
        cmocka_unit_test(durations_are_read),
        cmocka_unit_test(counts_and_ratios_have_bounds),
        cmocka_unit_test(what_only_strtod_would_take_is_refused),
    };

    return cmocka_run_group_tests_name("units", tests, NULL, NULL);
}
