#include "unit.h"

#include "base/guest.h"
#include "base/text.h"
#include "builder/script.h"

#define INVALID HUTCH_ERR_INVALID_ARGUMENT

struct example {
    const char *text, *expected;
};

static struct arena arena;
static struct script script;

static int release(void **state)
{
    arena_fini(&arena);
    return 0;
}

static int read_script(const char *text)
{
    static const struct hutch_pair args[] = {{"GIVEN", "given"}}, env[] = {{"BASE", "base"}};
    static const char *const cmd[] = {"inherited"};
    static const struct hutch_image_config base = {.env = {env, 1}, .cmd = {cmd, 1}};

    if (script_begin(&script, &arena, text, strlen(text), (struct hutch_pairs){args, 1}, &failure))
        return -1;
    return script_finish(&script, &base, &failure);
}

static void assert_words(struct hutch_strings words, const char *expected)
{
    auto_buf struct buf text = {0};

    for (size_t i = 0; i < words.count; i++)
        buf_printf(&text, "%s%s", i ? "|" : "", words.items[i]);
    assert_string_equal(buf_text(&text), expected);
}

static void assert_pairs(struct hutch_pairs pairs, const char *expected)
{
    auto_buf struct buf text = {0};

    for (size_t i = 0; i < pairs.count; i++)
        buf_printf(&text, "%s%s=%s", i ? "|" : "", pairs.items[i].key, pairs.items[i].value);
    assert_string_equal(buf_text(&text), expected);
}

static void words_are_expanded(void **state)
{
    static const struct hutch_pair variables[] = {{"v", "one.two.two"}, {"empty", ""}};
    static const struct example examples[] = {
        {"$v/${v}_$v_", "one.two.two/one.two.two_"},
        {"'$v \\' \"$v \\\" \\$ \\n\" \\$v\\ x", "$v \\ one.two.two \" $ \\n $v x"},
        {"$ 5$ $/", "$ 5$ $/"},
        {"${empty:-a} ${empty-b} ${none-c} ${none:-${none:-'d}'}}", "a  c d}"},
        {"${empty:+a} ${empty+b} ${none+c} ${v:+d} ${v:?} ${empty?}", " b  d one.two.two "},
        {"${v#*.} ${v##*.} ${v%.*} ${v%%.*} ${v#\\*}", "two.two two one.two one one.two.two"},
        {"${v/two/2} ${v//t?o/2} ${v/.*/}", "one.2.two one.2.2 one"},
    };
    static const struct example bad[] = {
        {"'open", "' is not closed"}, {"${v", "no }"},
        {"${v:-x", "lacks its }"},    {"${}", "a name"},
        {"${v:1}", "modifier"},       {"${empty:?say why}", "say why"},
    };
    struct hutch_pairs scope = {variables, ARRAY_SIZE(variables)};

    for (size_t i = 0; i < ARRAY_SIZE(examples); i++)
        assert_string_equal(words_expand(&arena, examples[i].text, '\\', scope, &failure) ?: "!",
                            examples[i].expected);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        assert_null(words_expand(&arena, bad[i].text, '\\', scope, &failure));
        assert_contains(failure.message, bad[i].expected);
    }
}

static void lines_are_joined(void **state)
{
    static const struct example examples[] = {
        {"FROM x\nRUN a \\\n  # comment \\\n\n  b # c\n", "/bin/sh|-c|a   b # c"},
        {BYTE_ORDER_MARK "from x\r\n  run a\\ \t\r\nb\r\n", "/bin/sh|-c|ab"},
        {"FROM x\nRUN a \\\\\nUSER b", "/bin/sh|-c|a \\\\"},
        {"FROM x\nRUN a \\", "/bin/sh|-c|a"},
        {"# syntax=x\n# Escape = `\nFROM x\nRUN a\\`\nb", "/bin/sh|-c|a\\b"},
        {"# hello\n# escape=`\nFROM x\nRUN a`\\\nb", "/bin/sh|-c|a`b"},
        {"FROM x\nRUN [\"a\", \\\n \"$b \\u00e9\"]", "a|$b \xc3\xa9"},
        {"FROM x\nRUN [ -f 'a' ]", "/bin/sh|-c|[ -f 'a' ]"},
        {"FROM x\nSHELL [\"bash\", \"-ec\"]\nRUN a '<<b' <<<c $((1 << 2))",
         "bash|-ec|a '<<b' <<<c $((1 << 2))"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        assert_ok(read_script(examples[i].text));
        assert_int_equal(script.count, 1);
        assert_words(script.actions[0].words, examples[i].expected);
    }
    assert_ok(read_script("FROM x\nRUN a; \\\n\t\tb"));
    assert_words(script.actions[0].words, "/bin/sh|-c|a; \t\tb");
    assert_string_equal(script.actions[0].instruction->text, "RUN a; b");
}

static void variables_have_scopes(void **state)
{
    assert_ok(read_script("ARG NAME=app TAG=1 GIVEN=no\n"
                          "FROM $NAME:${TAG}-$GIVEN AS stage\n"
                          "RUN first\n"
                          "ARG TAG UNSET GIVEN=no BASE=no TARGETOS\n"
                          "ENV A=$NAME$TAG B=\"x y\" BASE=new C=$BASE\n"
                          "ENV OLD  two  'words' =\n"
                          "RUN second\n"));
    assert_string_equal(script.base, "app:1-given");
    assert_pairs(script.actions[0].env, "BASE=base");
    assert_pairs(script.config.env, "BASE=new|A=1|B=x y|C=base|OLD=two  words =");
    assert_pairs(script.actions[1].env,
                 "TAG=1|GIVEN=given|TARGETOS=linux|BASE=new|A=1|B=x y|C=base|OLD=two  words =");
    assert_int_equal(script.notes.count, 0);

    assert_ok(read_script("FROM x\nENV PATH=/opt:$PATH"));
    assert_pairs(script.config.env, "BASE=base|PATH=/opt:" GUEST_PATH);
}

static void paths_and_users_carry_on(void **state)
{
    const struct action *copy;

    assert_ok(read_script("FROM x\nWORKDIR /a/b\nUSER $BASE:2\nWORKDIR ../$BASE c\nRUN x\n"
                          "COPY --chown=$BASE --chmod=750 ../../up ./s/*.c d/\n"
                          "COPY [\"a b\", \"/e\"]\nENTRYPOINT [\"go\"]"));
    assert_string_equal(script.actions[2].path, "/a/base c");
    assert_string_equal(script.actions[2].user, "base:2");
    copy = &script.actions[3];
    assert_words(copy->words, "/up|/s/*.c");
    assert_string_equal(copy->path, "/a/base c/d");
    assert_true(copy->into_folder && text_equal(copy->user, "base") &&
                text_equal(copy->mode, "750"));
    assert_words(copy[1].words, "/a b");
    assert_true(!copy[1].into_folder && !copy[1].user);
    assert_words(script.config.cmd, "");

    assert_ok(read_script("FROM x\nCMD own\nENTRYPOINT [\"go\"]"));
    assert_words(script.config.cmd, "/bin/sh|-c|own");
}

static void the_rest_is_named(void **state)
{
    static const struct example bad[] = {
        {"# nothing\n", "no FROM"},
        {"RUN x", "line 1: RUN: only ARG"},
        {"FROM scratch", "line 1: FROM: scratch"},
        {"FROM $NONE", "$NONE is empty"},
        {"FROM x\nRUN a \\\n b\nFROM y", "line 4: FROM: a second stage"},
        {"FROM x\nADD a b", "line 2: ADD: it is not supported"},
        {"FROM x\nONBUILD RUN a", "line 2: ONBUILD"},
        {"FROM x\nRUN --mount=type=cache,target=/a b", "line 2: RUN: --mount is not"},
        {"FROM x\nCOPY --from=y a b", "line 2: COPY: --from is not"},
        {"FROM x\nRUN cat <<-'END' >a\nb\nEND", "line 2: RUN: here-documents"},
        {"FROM x\nCOPY <<END a\nb\nEND", "line 2: COPY: here-documents"},
        {"FROM x\nCOPY --chmod=u+x a b", "octal"},
        {"FROM x\nCOPY a", "SOURCE"},
        {"FROM x\nENV A", "NAME=VALUE"},
        {"FROM x\nENV A=1 B", "NAME=VALUE"},
        {"FROM x\nRUN []", "no command"},
        {"FROM x\nUSER", "no arguments"},
        {"FROM x\nENV A=\xe9", "line 2: it is not UTF-8"},
        {"FROM x\rRUN a\r", "lone CR"},
        {"#escape=x", "line 1: the escape"},
    };
    auto_buf struct buf doubling = {0};

    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_refused(read_script(bad[i].text), INVALID, bad[i].expected);
    buf_printf(&doubling, "FROM x\n");
    for (int i = 0; i < 64; i++)
        buf_printf(&doubling, "ENV BASE=$BASE$BASE\n");
    assert_refused(read_script(buf_text(&doubling)), INVALID, "128 KiB");

    assert_ok(read_script("FROM x\nEXPOSE 80\nCOPY --link a b"));
    assert_words(script.notes, "line 2: EXPOSE is ignored|line 3: COPY --link is ignored|"
                               "no ARG takes the build argument GIVEN");
}

int dockerfile_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_are_expanded),    cmocka_unit_test(lines_are_joined),
        cmocka_unit_test(variables_have_scopes), cmocka_unit_test(paths_and_users_carry_on),
        cmocka_unit_test(the_rest_is_named),
    };

    return cmocka_run_group_tests_name("dockerfile", tests, NULL, release);
}
