#include "unit.h"

#include "base/fs.h"
#include "builder/context.h"
#include "builder/words.h"

static void put(const char *path, const char *text)
{
    assert_ok(fs_make_dirs(fs_path("%.*s", (int)(basename(path) - path), path), 0755, &failure));
    assert_ok(fs_replace(path, text, strlen(text), 0644, &failure));
}

static int note_entry(void *seen, const struct context_entry *entry, struct error *err)
{
    buf_printf(seen, "%s%s%s ", entry->name, entry->target ? ">" : "", entry->target ?: "");
    return 0;
}

/* `expected` is NULL for a source that is not found. */
static void assert_yields(const char *source, const char *expected)
{
    auto_with(context_close) struct context context;
    auto_buf struct buf seen = {0};
    int result;

    assert_ok(context_open(&context, "in", "in/Dockerfile", &failure));
    result = context_visit(&context, source, note_entry, &seen, &failure);
    if (expected)
        assert_ok(result);
    else
        assert_refused(result, HUTCH_ERR_NOT_FOUND, "the context has no");
    assert_string_equal(buf_text(&seen), expected ?: "");
}

static void rules_exclude(void **state)
{
    static const struct {
        const char *rules, *path;
        bool excluded;
    } examples[] = {
        {"*.o", "/a.o", true},
        {"*.o", "/d/a.o", false},
        {"*.o", "/axo", false},
        {"**/*.o", "/a.o", true},
        {"**/*.o", "/d/e/a.o", true},
        {"d/**/x", "/d/x/y", true},
        {" /d/./e/ ", "/d/e/f", true},
        {"d", "/de", false},
        {"t?[a-c]", "/tab", true},
        {"a\\*(+)", "/a*(+)", true},
        {"#a", "/#a", false},
        {"*.md\n!R*.md\nRx.md", "/Ry.md", false},
        {"*.md\n!R*.md\nRx.md", "/Rx.md", true},
        {BYTE_ORDER_MARK "a\r\nb\r\n", "/a", true},
    };
    auto_with(ignore_fini) struct ignore ignore = {0};

    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        assert_ok(ignore_parse(&ignore, examples[i].rules, strlen(examples[i].rules), &failure));
        if (ignore_excludes(&ignore, examples[i].path) != examples[i].excluded)
            fail_msg("%s and %s", examples[i].rules, examples[i].path);
        ignore_fini(&ignore);
    }
    assert_refused(ignore_parse(&ignore, "a\n[b", 4, &failure), HUTCH_ERR_INVALID_ARGUMENT,
                   "line 2");
    assert_refused(ignore_parse(&ignore, "a\0", 2, &failure), HUTCH_ERR_INVALID_ARGUMENT, "UTF-16");
}

static void sources_are_matched_and_filtered(void **state)
{
    put("in/.dockerignore", ".*\nkey\nlogs\n!logs/deep/keep\n");
    put("in/key", "");
    put("in/logs/deep/keep", "");
    put("in/logs/other/drop", "");
    put("in/src/b.c", "");
    put("in/src/a.c", "");
    assert_int_equal(symlink("key", "in/alias"), 0);

    assert_yields("/", "alias>key logs logs/deep logs/deep/keep src src/a.c src/b.c ");
    assert_yields("/s*/?.c", "a.c b.c ");
    assert_yields("/*/a.c", "a.c ");
    assert_yields("/none*", "");
    assert_yields("/key", NULL);
    assert_yields("/alias", NULL);

    put("in/Dockerfile.dockerignore", "src");
    assert_yields("/alias", "alias ");
    assert_yields("/src", NULL);
}

static void no_link_leads_out(void **state)
{
    auto_free char *outside = NULL;

    put("out/secret", "");
    put("in/d/file", "");
    outside = realpath("out", NULL);
    require(outside);
    assert_int_equal(symlink("../out", "in/up"), 0);
    assert_int_equal(symlink(outside, "in/far"), 0);
    assert_int_equal(symlink("/d", "in/near"), 0);

    assert_yields("/up", NULL);
    assert_yields("/up/secret", NULL);
    assert_yields("/far/secret", NULL);
    assert_yields("/*/*", "file file ");
    assert_yields("/near", "file ");
}

int context_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_exclude),
        folder_test(sources_are_matched_and_filtered),
        folder_test(no_link_leads_out),
    };

    return cmocka_run_group_tests_name("context", tests, NULL, NULL);
}
