#include "unit.h"

#include "gate/mask_body.h"

#include <openssl/evp.h>

#define VALUE "sk/9+Tq \"x=&z%41"
#define STARS "****************"
#define LITERAL(text) text, sizeof(text) - 1

static struct needles needles;

static int set_up(void **state)
{
    needles_add_value(&needles, VALUE);
    return 0;
}

static int tear_down(void **state)
{
    needles_keep(&needles, 0);
    return 0;
}

/* The result must be the same wherever the input is cut, and however often. */
static void assert_body(enum mask_framing framing, const char *in, size_t size,
                        const char *expected)
{
    for (size_t step = 1; step <= size; step++) {
        struct mask_body body = {framing};
        auto_buf struct buf out = {0};

        for (size_t at = 0; at < size; at += step)
            assert_null(mask_body_feed(&body, &needles, in + at, MIN(step, size - at), &out));
        if (framing == MASK_UNFRAMED)
            assert_null(mask_body_end(&body, &needles, &out));
        assert_int_equal(out.size, size);
        assert_memory_equal(out.data, expected, size);
        mask_body_fini(&body);
    }
}

static void assert_masked(const char *in, const char *expected)
{
    auto_free char *whole = strdup(in);

    mask_in_place(&needles, whole, strlen(whole));
    assert_string_equal(whole, expected);
    assert_body(MASK_UNFRAMED, in, strlen(in), expected);
}

static void every_spelling_is_covered_at_its_own_length(void **state)
{
    static const char *const spellings[] = {
        VALUE,
        "sk%2F9%2BTq%20%22x%3D%26z%2541",
        "sk%2f9%2bTq%20%22x%3d%26z%2541",
        "sk/9%2BTq+%22x%3D%26z%2541",
        "%73%6b%2F%39%2B%54%71%20%22%78%3D%26%7A%25%34%31",
        "sk/9+Tq \\\"x=&z%41",
        "sk\\/9\\u002BTq \\u0022x=\\u0026z%41",
    };

    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
        char in[128], expected[128];

        snprintf(in, sizeof in, "%%s<%s>\\", spellings[i]);
        snprintf(expected, sizeof expected, "%%s<%.*s>\\", (int)strlen(spellings[i]),
                 STARS STARS STARS STARS);
        assert_masked(in, expected);
    }
}

static void what_is_only_like_it_is_left(void **state)
{
    static const char *const others[] = {"sk/9+Tq \"x=&z%4", "SK/9+TQ \"X=&Z%41", "sk%2E9", "100%"};

    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        assert_masked(others[i], others[i]);
}

static void base64_is_covered_at_every_alignment(void **state)
{
    for (int before = 0; before < 6; before++) {
        for (int after = 0; after < 3; after++) {
            char plain[64], digits[96], expected[96];
            int size =
                snprintf(plain, sizeof plain, "%.*s%s%.*s", before, "user:x", VALUE, after, "@h");

            EVP_EncodeBlock((uint8_t *)digits, (uint8_t *)plain, size);
            memcpy(expected, digits, sizeof digits);
            /* Each digit whose six bits all come from the value. */
            for (int i = 0; digits[i]; i++) {
                if (6 * i >= 8 * before && 6 * i + 6 <= 8 * (size - after))
                    expected[i] = '*';
            }
            assert_masked(digits, expected);
        }
    }
}

static void needles_may_overlap(void **state)
{
    needles_add(&needles, LITERAL("abab"));
    needles_add(&needles, LITERAL("abc"));
    needles_add(&needles, LITERAL("cdefg"));
    needles_add(&needles, LITERAL("de"));
    assert_masked("aababab. abcdefg abcdefX", "a******. ******* *****fX");
}

static void only_the_start_of_a_needle_is_held_back(void **state)
{
    auto_buf struct buf out = {0};
    struct mask mask = {0};

    mask_feed(&mask, &needles, LITERAL("data: sk/9\n\n"), &out);
    assert_string_equal(buf_text(&out), "data: sk/9\n\n");
    mask_feed(&mask, &needles, LITERAL("a sk/9"), &out);
    assert_string_equal(buf_text(&out), "data: sk/9\n\na ");
    mask_feed(&mask, &needles, LITERAL("!"), &out);
    assert_string_equal(buf_text(&out), "data: sk/9\n\na sk/9!");
    mask_fini(&mask);
}

static void a_needle_that_was_dropped_is_no_longer_hidden(void **state)
{
    size_t own = needles.count;

    needles_add_value(&needles, "another");
    assert_masked("another " VALUE, "******* " STARS);
    needles_keep(&needles, own);
    assert_masked("another " VALUE, "another " STARS);
}

/* Each of these ends with what could be the start of the value, and must still come out whole. */
static void a_grpc_message_does_not_wait_for_the_next(void **state)
{
    assert_body(MASK_GRPC, LITERAL("\0\0\0\0\x11" VALUE "s\0\0\0\0\0\0\0\0\0\2sk"),
                "\0\0\0\0\x11" STARS "s\0\0\0\0\0\0\0\0\0\2sk");
}

static void a_websocket_message_does_not_wait_for_the_next(void **state)
{
    assert_body(MASK_WEBSOCKET, LITERAL("\x81\x10" VALUE "\x82\x7e\0\3ask"),
                "\x81\x10" STARS "\x82\x7e\0\3ask");
    assert_body(MASK_WEBSOCKET, LITERAL("\x82\x7f\0\0\0\0\0\0\0\x11" VALUE "s"),
                "\x82\x7f\0\0\0\0\0\0\0\x11" STARS "s");
}

static void a_value_is_covered_across_fragments_and_control_frames(void **state)
{
    assert_body(MASK_WEBSOCKET,
                LITERAL("\x01\5<sk/9"
                        "\x89\x10" VALUE "\0\0"
                        "\0\x0c+Tq \"x=&z%41"
                        "\x80\0"),
                "\x01\5<****"
                "\x89\x10" STARS "\0\0"
                "\0\x0c************"
                "\x80\0");
}

static void assert_fault(enum mask_framing framing, const char *in, size_t size, const char *words)
{
    struct mask_body body = {framing};
    auto_buf struct buf out = {0};
    const char *fault =
        mask_body_feed(&body, &needles, in, size, &out) ?: mask_body_end(&body, &needles, &out);

    require(fault);
    assert_contains(fault, words);
    if (body.fault)
        assert_ptr_equal(mask_body_feed(&body, &needles, LITERAL(VALUE), &out), fault);
    mask_body_fini(&body);
}

static void messages_that_cannot_be_read_are_refused(void **state)
{
    static char flood[80 * KiB] = "\x01\1s";

    assert_fault(MASK_GRPC, LITERAL("\1\0\0\0\1x"), "compressed");
    assert_fault(MASK_GRPC, LITERAL("text " VALUE), "not the series");
    assert_fault(MASK_GRPC, LITERAL("\0\0\0\0\x10sk/9"), "middle of a message");
    assert_fault(MASK_WEBSOCKET, LITERAL("\xc1\1x"), "encoded");
    assert_fault(MASK_WEBSOCKET, LITERAL("\x81\x81keysx"), "encoded");
    assert_fault(MASK_WEBSOCKET, LITERAL("\x09\1x"), "in pieces");
    assert_fault(MASK_WEBSOCKET, flood, sizeof flood, "too many frames");
}

#define mask_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int mask_tests(void)
{
    const struct CMUnitTest tests[] = {
        mask_test(every_spelling_is_covered_at_its_own_length),
        mask_test(what_is_only_like_it_is_left),
        mask_test(base64_is_covered_at_every_alignment),
        mask_test(needles_may_overlap),
        mask_test(only_the_start_of_a_needle_is_held_back),
        mask_test(a_needle_that_was_dropped_is_no_longer_hidden),
        mask_test(a_grpc_message_does_not_wait_for_the_next),
        mask_test(a_websocket_message_does_not_wait_for_the_next),
        mask_test(a_value_is_covered_across_fragments_and_control_frames),
        mask_test(messages_that_cannot_be_read_are_refused),
    };

    return cmocka_run_group_tests_name("mask", tests, NULL, NULL);
}
