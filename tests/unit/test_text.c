#include "unit.h"

#include "base/text.h"

static void utf8_is_checked_at_its_edges(void **state)
{
    static const char *const good[] = {"",
                                       "\x7f",
                                       "\xc2\x80",
                                       "\xe0\xa0\x80",
                                       "\xed\x9f\xbf",
                                       "\xee\x80\x80",
                                       "\xf0\x90\x80\x80",
                                       "\xf4\x8f\xbf\xbf"};
    static const char *const bad[] = {
        "\x80",         "\xc1\xbf",         "\xe0\x9f\xbf",     "\xed\xa0\x80",
        "\xed\xbf\xbf", "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80", "\xf8\x90\x80\x80",
        "\xc2z"};

    for (size_t i = 0; i < ARRAY_SIZE(good); i++)
        assert_true(text_is_utf8(good[i], strlen(good[i])));
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_false(text_is_utf8(bad[i], strlen(bad[i])));
    assert_false(text_is_utf8("\xe2\x82\xac", 2));
}

static void a_name_is_safe_as_a_file_name(void **state)
{
    static const char *const bad[] = {"", ".", "..", "-rf", "_a", "a/b", "a b", "a\n", "é"};

    assert_true(text_is_name("0a_B.c-d"));
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_false(text_is_name(bad[i]));
}

static void repair_keeps_what_is_sound(void **state)
{
    char text[] = "é\xff€\xe2\x82";

    text_repair(text);
    assert_string_equal(text, "é?€??");
}

static void escaped_text_cannot_drive_a_terminal(void **state)
{
    static const char hostile[] = "\x1b[2J\0\r\n\x7f\xc2\x9b\xff\"é";
    auto_buf struct buf out = {0};

    text_escape(&out, hostile, sizeof hostile - 1, "\n", "\"");
    assert_string_equal(buf_text(&out), "\\x1b[2J\\x00\\x0d\n\\x7f\\xc2\\x9b\\xff\\\"é");
}

static const char *nearest_to(const char *word)
{
    static const char *const keys[] = {"size", "memory", "memory_reserve", "log_level"};
    struct nearest nearest = {word};

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        text_offer(&nearest, keys[i]);
    return nearest.best ?: "nothing";
}

static void a_misspelt_word_finds_its_nearest(void **state)
{
    assert_string_equal(nearest_to("szie"), "size");
    assert_string_equal(nearest_to("MEMROY"), "memory");
    assert_string_equal(nearest_to("memory-reserved"), "memory_reserve");
    assert_string_equal(nearest_to("level"), "log_level");
    assert_string_equal(nearest_to("colour"), "nothing");
    assert_string_equal(nearest_to(""), "nothing");
}

int text_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(utf8_is_checked_at_its_edges),
        cmocka_unit_test(a_name_is_safe_as_a_file_name),
        cmocka_unit_test(repair_keeps_what_is_sound),
        cmocka_unit_test(escaped_text_cannot_drive_a_terminal),
        cmocka_unit_test(a_misspelt_word_finds_its_nearest),
    };

    return cmocka_run_group_tests_name("text", tests, NULL, NULL);
}
