#include "unit.h"

#include "sandbox/retention.h"

#define MINUTE 60000ULL

/* Takes one a minute and thins them out after each, as the daemon does. Returns their minutes. */
static const char *survivors(const struct hutch_tier *tiers, size_t count, unsigned minutes,
                             struct buf *text)
{
    bool kept[1000] = {0};

    for (unsigned now = 0; now < minutes; now++) {
        struct retention retention = {tiers, count};

        kept[now] = true;
        for (unsigned at = now + 1; at-- > 0;)
            kept[at] = kept[at] && retention_wants(&retention, at * MINUTE);
    }
    for (unsigned at = 0; at < minutes; at++) {
        if (kept[at])
            buf_printf(text, " %u", at);
    }
    return buf_text(text);
}

static void one_tier_keeps_the_latest(void **state)
{
    auto_buf struct buf text = {0};

    assert_string_equal(survivors(&(struct hutch_tier){MINUTE, 3}, 1, 10, &text), " 7 8 9");
}

static void a_longer_tier_keeps_the_last_of_each_period(void **state)
{
    const struct hutch_tier tiers[] = {{60 * MINUTE, 3}, {MINUTE, 2}};
    auto_buf struct buf text = {0};

    assert_string_equal(survivors(tiers, 2, 250, &text), " 179 239 248 249");
}

static void periods_without_one_do_not_count(void **state)
{
    struct retention retention = {&(struct hutch_tier){MINUTE, 2}, 1};

    assert_true(retention_wants(&retention, 900 * MINUTE + 1));
    assert_false(retention_wants(&retention, 900 * MINUTE));
    assert_true(retention_wants(&retention, 5 * MINUTE));
    assert_false(retention_wants(&retention, 4 * MINUTE));
}

int retention_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_tier_keeps_the_latest),
        cmocka_unit_test(a_longer_tier_keeps_the_last_of_each_period),
        cmocka_unit_test(periods_without_one_do_not_count),
    };

    return cmocka_run_group_tests_name("retention", tests, NULL, NULL);
}
