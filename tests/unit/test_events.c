/* The stream with its history and its trail, on a real loop and real files. */
#include "unit.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/value.h"
#include "store/events.h"

#include <jansson.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define stream_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
#define emit(kind, sandbox, ...) events_emit(&events, kind, someone, sandbox, __VA_ARGS__)
#define KINDS(...)                                                                                 \
    ((struct hutch_strings){(const char *[]){__VA_ARGS__},                                         \
                            ARRAY_SIZE(((const char *[]){__VA_ARGS__}))})

/* What a read came back with. */
struct answer {
    struct events_reader reader;
    bool done;
    size_t count, size;
    uint64_t first, next, missed;
    char numbers[64]; /* of the first few */
    char text[EVENT_TEXT_MAX + 16];
};

static const struct actor someone = {"default", "uid:7"};
static struct audit_settings settings;
static struct ev_loop *loop;
static struct events events;
static char bulk[EVENT_TEXT_MAX + 1];

static void restart(void)
{
    events_fini(&events);
    assert_ok(events_init(&events, loop, ".", &settings, &failure));
}

static int set_up(void **state)
{
    log_threshold = LOG_LEVEL_ERROR + 1;
    memset(bulk, 'x', EVENT_TEXT_MAX);
    settings = (struct audit_settings){1, (char *)"trail", 1, 2};
    loop = ev_loop_new(0);
    return enter_folder(state) ?: events_init(&events, loop, ".", &settings, &failure);
}

static int tear_down(void **state)
{
    events_fini(&events);
    ev_loop_destroy(loop);
    log_threshold = LOG_LEVEL_INFO;
    return leave_folder(state);
}

static void on_page(struct events_reader *reader, const struct history_page *page,
                    const struct error *err)
{
    struct answer *answer = container_of(reader, struct answer, reader);
    auto_buf struct buf numbers = {0};

    require(page && !answer->done);
    for (size_t i = 0; i < page->count; i++) {
        const char *text = event_detail(page->events[i], "text") ?: "";

        buf_printf(&numbers, "%s%s", i ? " " : "", log_number(page->events[i]->seq));
        snprintf(answer->text, sizeof answer->text, "%s", text);
        answer->size += strlen(text);
    }
    snprintf(answer->numbers, sizeof answer->numbers, "%s", buf_text(&numbers));
    answer->first = page->count ? page->events[0]->seq : 0;
    answer->count = page->count;
    answer->next = page->next;
    answer->missed = page->missed;
    answer->done = true;
}

static void begin_read(struct answer *answer, struct history_query query, bool patient)
{
    query.limit = query.limit ?: 1000;
    query.tenant = query.tenant ?: someone.tenant;
    *answer = (struct answer){.reader = {query, patient, on_page}};
    events_read(&events, &answer->reader);
}

static const struct answer *await(const struct answer *answer)
{
    while (!answer->done)
        ev_run(loop, EVRUN_ONCE);
    return answer;
}

#define read_page(...) read_query((struct history_query){__VA_ARGS__})

static const struct answer *read_query(struct history_query query)
{
    static struct answer answer;

    begin_read(&answer, query, false);
    return await(&answer);
}

static void save(void)
{
    read_page(.after = UINT64_MAX);
}

static void flood(const char *kind, size_t count)
{
    while (count-- > 0)
        emit(kind, "noisy", "text", bulk);
}

/* The history. */

static void filters_choose_by_tenant_sandbox_and_whole_words_of_the_kind(void **state)
{
    emit("net.flow", "a", NULL);
    emit("network.up", "a", NULL);
    emit("net.denied", "b", NULL);
    events_emit(&events, "net.flow", ((struct actor){"other", "uid:8"}), "c", NULL);
    emit("secret.set", NULL, NULL);

    assert_string_equal(read_page()->numbers, "1 2 3 5");
    assert_string_equal(read_page(.kinds = KINDS("net"))->numbers, "1 3");
    assert_string_equal(read_page(.kinds = KINDS("net.", "secret.set"))->numbers, "1 3 5");
    assert_string_equal(read_page(.kinds = KINDS("net.flo", ""))->numbers, "");
    assert_string_equal(read_page(.sandbox = "a", .kinds = KINDS("net"))->numbers, "1");
    assert_string_equal(read_page(.sandbox = "c")->numbers, "");
    assert_string_equal(read_page(.tenant = "other")->numbers, "4");
    assert_int_equal(read_page(.after = 1, .limit = 2)->next, 3);
    assert_int_equal(read_page(.after = 99)->next, 5);
}

static void a_name_stands_for_the_last_sandbox_that_had_it(void **state)
{
    emit("sandbox.created", "a", "name", "web");
    emit("sandbox.created", "b", "name", "web");
    emit("net.lookup", "a", "name", "web");
    emit("sandbox.destroyed", "b", NULL);
    assert_string_equal(read_page(.sandbox = "web")->numbers, "2 4");
}

static void texts_are_escaped_without_loss_and_bounded(void **state)
{
    auto_free char *longer = mem_printf("%sy", bulk);

    emit("x", NULL, "text", "\xff\\xff\033[2J\n\xc3\xa9", "absent", NULL);
    assert_string_equal(read_page()->text, "\\xff\\\\xff\\x1b[2J\\x0a\xc3\xa9");
    emit("x", NULL, "text", bulk);
    assert_string_equal(read_page()->text, bulk);
    emit("x", NULL, "text", longer);
    assert_string_equal(read_page()->text + EVENT_TEXT_MAX - 1, "x\\...");
}

static void a_page_is_bounded_in_bytes(void **state)
{
    const struct answer *page;

    settings.history_mib = 8;
    restart();
    flood("net.flow", 600);
    page = read_page();
    assert_in_range(page->size, HISTORY_PAGE_SIZE / 2, HISTORY_PAGE_SIZE + EVENT_TEXT_MAX);
    assert_int_equal(read_page(.after = page->next)->next, 2 * page->count);
}

static void a_read_goes_on_past_a_long_stretch_that_is_not_for_it(void **state)
{
    settings = (struct audit_settings){.history_mib = 8};
    restart();
    for (int i = 0; i < 20010; i++)
        emit("net.flow", NULL, NULL);
    emit("policy.changed", NULL, NULL);
    assert_string_equal(read_page(.kinds = KINDS("policy"))->numbers, "20011");
}

static void activity_pushes_out_only_activity_and_its_readers_are_told(void **state)
{
    const struct answer *page;

    emit("sandbox.created", "quiet", NULL);
    emit("sandbox.usage", "quiet", NULL);
    flood("net.flow", 200);
    emit("sandbox.destroyed", "quiet", NULL);

    page = read_page(.after = 1, .kinds = KINDS("sandbox"));
    assert_string_equal(page->numbers, "2 203");
    assert_int_equal(page->missed, 0);
    page = read_page(.after = 2, .kinds = KINDS("net"));
    assert_in_range(page->first, 70, 90);
    assert_int_equal(page->missed, page->first - 3);
    assert_int_equal(read_page(.after = page->first - 1)->missed, 0);
    assert_int_not_equal(read_page(.after = 2, .kinds = KINDS("secret"))->missed, 0);
}

static void on_usage(void *arg, void *event)
{
    buf_printf(arg, "%s ", event_detail(event, "number"));
    rpc_value_free(event);
}

static void the_last_usage_of_a_living_sandbox_is_never_pruned(void **state)
{
    auto_buf struct buf found = {0};

    emit(KIND_USAGE, "lives", "number", "1");
    emit(KIND_USAGE, "lives", "number", "2");
    emit(KIND_USAGE, "gone", "number", "9");
    emit(KIND_DESTROYED, "gone", NULL);
    flood("policy.changed", 200);
    assert_int_equal(read_page(.sandbox = "lives")->count, 0);
    assert_ok(history_load_usage(events.history, on_usage, &found, &failure));
    assert_string_equal(buf_text(&found), "2 ");
}

static void a_waiting_reader_wakes_for_its_own_events_and_misses_no_others(void **state)
{
    struct answer waiting;

    emit("x", NULL, NULL);
    begin_read(&waiting, (struct history_query){.after = 1, .sandbox = "web"}, true);
    save();
    flood("net.flow", 200);
    save();
    assert_false(waiting.done);
    emit("sandbox.created", "a", "name", "web");
    assert_string_equal(await(&waiting)->numbers, "202");
    assert_int_equal(waiting.missed, 0);
}

static void what_does_not_fit_in_the_queue_is_missed_and_keeps_its_number(void **state)
{
    const struct answer *page;

    settings = (struct audit_settings){.history_mib = 64};
    restart();
    flood("net.flow", 1100);
    assert_in_range(events.queued.events.size, 8 * MiB, 8 * MiB + 2 * EVENT_TEXT_MAX);
    emit("sandbox.created", "a", NULL);
    flood("net.flow", 5);
    restart();

    assert_int_equal(emit("x", NULL, NULL), 1107);
    page = read_page(.after = 1090);
    assert_string_equal(page->numbers, "1101 1107");
    assert_int_equal(page->missed, 15);
}

/* No file may grow beyond this, as on a disk that is full. */
static void limit_files(rlim_t size)
{
    struct rlimit limit;

    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = MIN(size, limit.rlim_max);
    require(setrlimit(RLIMIT_FSIZE, &limit) == 0);
}

static void an_event_is_not_seen_until_it_has_been_saved(void **state)
{
    struct answer waiting;
    uint64_t next;

    emit("x", NULL, NULL);
    save();
    limit_files(1);
    emit("x", NULL, NULL);
    begin_read(&waiting, (struct history_query){.after = 1}, true);
    next = read_page()->next;
    emit("x", NULL, NULL);
    limit_files(RLIM_INFINITY);

    assert_int_equal(next, 1);
    assert_int_equal(await(&waiting)->first, 2);
    assert_string_equal(read_page()->numbers, "1 2 3");
}

/* The trail. */

struct lines {
    uint64_t first, last, gaps;
};

/* Checks that every line is JSON, and that the numbers leave nothing unaccounted for. */
static void check_file(const char *path, struct lines *lines)
{
    auto_buf struct buf text = {0};

    assert_ok(fs_read(path, settings.file_mib * MiB, &text, &failure));
    for (char *rest = buf_text(&text); rest[0];) {
        json_t *line = json_loads(strsep(&rest, "\n"), 0, NULL);
        const char *kind, *count = "1";
        json_int_t seq;

        require(rest && json_unpack(line, "{sI ss s{s?s}}", "seq", &seq, "kind", &kind, "details",
                                    "count", &count) == 0);
        if (lines->last)
            assert_int_equal(seq, lines->last + strtoull(count, NULL, 10));
        lines->first = lines->first ?: (uint64_t)seq;
        lines->last = (uint64_t)seq;
        lines->gaps += text_equal(kind, "audit.gap");
        json_decref(line);
    }
}

static struct lines check_trail(void)
{
    struct lines lines = {0};

    restart();
    restart(); /* which has waited for the pages that the first left over */
    for (int age = 2; age > 0; age--) {
        if (access(fs_path("trail.%d", age), F_OK) == 0)
            check_file(fs_path("trail.%d", age), &lines);
    }
    check_file("trail", &lines);
    assert_int_equal(lines.last, events.last);
    return lines;
}

static void the_trail_is_rotated_and_private(void **state)
{
    struct lines lines;
    struct stat file;

    for (int i = 0; i < 5; i++) {
        flood("net.flow", 100);
        lines = check_trail();
    }
    assert_int_equal(lines.gaps, 0);
    assert_in_range(lines.first, 100, 200);
    assert_int_equal(access("trail.3", F_OK), -1);
    for (const char *const *name = (const char *[]){"trail", "trail.2", "events.db", NULL}; *name;
         name++) {
        assert_ok(stat(*name, &file));
        assert_int_equal(file.st_mode & 0777, 0600);
    }
}

static void a_torn_line_is_written_again(void **state)
{
    struct stat file;

    for (int i = 0; i < 3; i++)
        emit("x", NULL, "text", "\"quoted\"");
    check_trail();
    events_fini(&events);
    assert_ok(stat("trail", &file));
    assert_ok(truncate("trail", file.st_size - 9));
    assert_ok(truncate("trail", file.st_size + 99));
    assert_ok(events_init(&events, loop, ".", &settings, &failure));
    assert_int_equal(check_trail().first, 1);
}

static void a_crash_in_a_rotation_repeats_nothing(void **state)
{
    emit("x", NULL, NULL);
    check_trail();
    events_fini(&events);
    assert_ok(rename("trail", "trail.1"));
    assert_ok(events_init(&events, loop, ".", &settings, &failure));
    emit("x", NULL, NULL);
    assert_int_equal(check_trail().first, 1);
}

static void a_trail_that_cannot_be_written_stalls_nothing_and_notes_its_gap(void **state)
{
    struct stat file;

    emit("x", NULL, NULL);
    check_trail();
    assert_ok(rename("trail", "trail.1"));
    assert_ok(mkdir("trail", 0700));
    flood("net.flow", 200);
    assert_int_equal(read_page(.after = 200)->count, 1);

    assert_ok(rmdir("trail"));
    while (stat("trail", &file) < 0 || file.st_size == 0)
        ev_run(loop, EVRUN_ONCE);
    assert_int_equal(check_trail().gaps, 1);
}

static void a_file_that_is_not_a_trail_is_left_alone(void **state)
{
    static const char *const others[] = {"notes", "notes\n", "{\"seq\":1}\nnotes"};

    for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
        auto_buf struct buf text = {0};

        events_fini(&events);
        assert_ok(fs_replace("trail", others[i], strlen(others[i]), 0600, &failure));
        assert_refused(events_init(&events, loop, ".", &settings, &failure),
                       HUTCH_ERR_INVALID_ARGUMENT, "trail: it holds something else");
        assert_ok(fs_read("trail", KiB, &text, &failure));
        assert_string_equal(buf_text(&text), others[i]);
    }
}

int events_tests(void)
{
    const struct CMUnitTest tests[] = {
        stream_test(filters_choose_by_tenant_sandbox_and_whole_words_of_the_kind),
        stream_test(a_name_stands_for_the_last_sandbox_that_had_it),
        stream_test(texts_are_escaped_without_loss_and_bounded),
        stream_test(a_page_is_bounded_in_bytes),
        stream_test(a_read_goes_on_past_a_long_stretch_that_is_not_for_it),
        stream_test(activity_pushes_out_only_activity_and_its_readers_are_told),
        stream_test(the_last_usage_of_a_living_sandbox_is_never_pruned),
        stream_test(a_waiting_reader_wakes_for_its_own_events_and_misses_no_others),
        stream_test(what_does_not_fit_in_the_queue_is_missed_and_keeps_its_number),
        stream_test(an_event_is_not_seen_until_it_has_been_saved),
        stream_test(the_trail_is_rotated_and_private),
        stream_test(a_torn_line_is_written_again),
        stream_test(a_crash_in_a_rotation_repeats_nothing),
        stream_test(a_trail_that_cannot_be_written_stalls_nothing_and_notes_its_gap),
        stream_test(a_file_that_is_not_a_trail_is_left_alone),
    };

    return cmocka_run_group_tests_name("events", tests, NULL, NULL);
}
