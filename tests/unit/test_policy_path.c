#include "unit.h"

#include "base/mem.h"
#include "base/text.h"
#include "policy/path.h"

#include <ctype.h>

#define RANDOM_PATHS 20000
#define SERVERS_PER_PATH 8

enum place { INSIDE, OUTSIDE, EITHER, AMBIGUOUS };

static enum place place_of(const char *target, const char *prefix)
{
    auto_free char *path = path_normalize(target);

    if (!path)
        return AMBIGUOUS;
    if (!path_is_under(path, prefix))
        return path_may_be_under(path, prefix) ? EITHER : OUTSIDE;
    assert_true(path_may_be_under(path, prefix));
    return INSIDE;
}

#define check_places(prefix, place, ...)                                                           \
    check_each(prefix, place, (const char *const[]){__VA_ARGS__, NULL})

static void check_each(const char *prefix, enum place place, const char *const *targets)
{
    for (; *targets; targets++)
        if (place_of(*targets, prefix) != place)
            fail_msg("%s has place %d under %s", *targets, place_of(*targets, prefix), prefix);
}

static void escapes_are_evened_out(void **state)
{
    auto_free char *path = path_normalize("/%41%7e/%40s%2fn/a+%2b;%3b/\u00e9%c3%a9[%25?q=/../%");

    require(path);
    assert_string_equal(path, "/A~/@s%2Fn/a+%2B;%3B/%C3%A9%C3%A9%5B%25");
}

static void prefixes_match_whole_segments(void **state)
{
    static const char *const spellings[] = {"/org/repo", "/org/repo/"};

    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
        check_places(spellings[i], INSIDE, "/org/repo", "/org/repo/", "/org/repo?x=/..",
                     "/org/%72epo/a", "/org/repo//a", "/org/repo/./a;b", "/org/repo/a...b",
                     "/org/repo/..a", "/org/repo/100%25", "/org/repo/@scope%2fname");
        check_places(spellings[i], OUTSIDE, "/", "/org", "/org/repo-private", "/org/repo.git",
                     "/x/org/repo", "/org?/repo", "/org/x%2Frepo");
    }
    check_places("/", INSIDE, "/", "/a");
    check_places("/p/group%2Fname", INSIDE, "/p/group%2fname/issues");
    check_places("/p/group%2Fname", OUTSIDE, "/p/group%2Fother");
}

static void what_only_some_servers_put_inside_is_denied_and_not_allowed(void **state)
{
    check_places("/org/repo", EITHER, "/org//repo", "/org/./repo", "/./org/repo", "/org/%2e/repo",
                 "/org/%2E/repo", "/org;a=b/repo", "/org/repo;a", "/org/;/repo", "/org\\repo",
                 "/org%5crepo", "/org%2frepo", "/org%2Frepo", "/org%252frepo", "/org/repo%2fa",
                 "/org/%2572epo", "/org/%25%37%32epo", "/org/%252572epo", "/ORG/Repo", "/org/repo.",
                 "/org/repo%20", "/org/repo%3fa", "/org/repo%23a");
    check_places("/my%20files", EITHER, "/my+files");
}

static void what_could_climb_out_has_no_normal_form(void **state)
{
    check_places("/a", AMBIGUOUS, "/a/..", "/a/../b", "/b/../a", "/a/b/../c", "/a/%2e%2e/b",
                 "/a/.%2E/b", "/a/%252e%252e/b", "/a/..%2fb", "/a/x%2f..%2f..%2fb", "/a/..\\b",
                 "/a/..%5cb", "/a/..;x/b", "/a/..%3bx/b", "/a/..%20/b", "/a/.%09./b", "/a/..%00/b",
                 "/a/%c0%ae%c0%ae/b", "/a/%u002e%u002e/b", "/a/%25u002e./b", "/a/\uff0e\uff0e/b",
                 "/a/%25252525", "/a/%2", "/a/%zz", "/a#/b", "/;x%2fb/a", "//b/a", "/\\b/a",
                 "/%2fb/a", "*", "", "a", "?/a", "https://example.com/a");
}

/* The steps that servers take with a path, each in place. */

static void decode(char *path)
{
    char *to = path;

    for (const char *at = path; *at; at++) {
        *to++ = *at;
        if (*at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            to[-1] = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
    }
    *to = '\0';
}

static void cut(char *from, const char *to)
{
    memmove(from, to, strlen(to) + 1);
}

static void drop_parameters(char *path)
{
    while ((path = strchr(path, ';')))
        cut(path, path + strcspn(path, "/"));
}

static void drop_query(char *path)
{
    path[strcspn(path, "?")] = '\0';
}

static void turn_backslashes(char *path)
{
    while ((path = strchr(path, '\\')))
        *path = '/';
}

static void merge_slashes(char *path)
{
    while ((path = strstr(path, "//")))
        cut(path, path + 1);
}

static void resolve_dots(char *path)
{
    for (char *at = path; *at;) {
        char *end = at + 1 + strcspn(at + 1, "/");
        size_t dots = strspn(at + 1, ".");

        if (at + 1 + dots != end || dots == 0 || dots > 2) {
            at = end;
            continue;
        }
        if (dots == 2)
            at = memrchr(path, '/', (size_t)(at - path)) ?: path;
        cut(at, end);
    }
}

static bool a_random_server_goes_under(const char *target, const char *prefix, uint64_t *seed)
{
    static void (*const steps[])(char *) = {
        decode, decode, drop_parameters, turn_backslashes, merge_slashes, resolve_dots, drop_query};
    auto_free char *path = mem_strdup(target);

    for (size_t count = roll(seed, 7); count > 0; count--)
        steps[roll(seed, ARRAY_SIZE(steps))](path);
    return text_equal(path, prefix) || (text_starts(path, prefix) && path[strlen(prefix)] == '/');
}

static void no_server_contradicts_a_verdict(void **state)
{
    static const char *const starts[] = {"/", "/a", "/a/b", "/a/b/"};
    static const char *const pieces[] = {"/", "/",  "/",   "a",   "b",   "b",     "x",   ".",  "..",
                                         ";", "\\", "%2f", "%2e", "%3b", "%252F", "%5C", "%3F"};
    size_t seen[AMBIGUOUS + 1] = {0};
    uint64_t seed = 1;

    for (int i = 0; i < RANDOM_PATHS; i++) {
        auto_buf struct buf target = {0};
        enum place place;

        buf_printf(&target, "%s", starts[roll(&seed, ARRAY_SIZE(starts))]);
        for (size_t count = roll(&seed, 7); count > 0; count--)
            buf_printf(&target, "%s", pieces[roll(&seed, ARRAY_SIZE(pieces))]);
        place = place_of(buf_text(&target), "/a/b");
        seen[place]++;
        for (int j = 0; j < SERVERS_PER_PATH && (place == INSIDE || place == OUTSIDE); j++)
            if (a_random_server_goes_under(buf_text(&target), "/a/b", &seed) != (place == INSIDE))
                fail_msg("a server reads %s otherwise", buf_text(&target));
    }
    for (size_t i = 0; i < ARRAY_SIZE(seen); i++)
        assert_true(seen[i] > RANDOM_PATHS / 50);
}

int policy_path_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(escapes_are_evened_out),
        cmocka_unit_test(prefixes_match_whole_segments),
        cmocka_unit_test(what_only_some_servers_put_inside_is_denied_and_not_allowed),
        cmocka_unit_test(what_could_climb_out_has_no_normal_form),
        cmocka_unit_test(no_server_contradicts_a_verdict),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
