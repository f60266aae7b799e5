#include "unit.h"

#include "base/log.h"

#include <pthread.h>

static struct {
    int reader, saved;
    pthread_t thread;
    struct buf text;
} capture;

static void *read_all(void *unused)
{
    while (buf_read(&capture.text, capture.reader, 64 * KiB) > 0)
        continue;
    return NULL;
}

/* Sends standard error to a pipe that nobody reads yet. */
static void begin_capture(void)
{
    int ends[2];

    require(pipe(ends) == 0);
    capture.reader = ends[0];
    capture.saved = dup(STDERR_FILENO);
    dup2(ends[1], STDERR_FILENO);
    close(ends[1]);
}

static struct buf end_capture(void)
{
    pthread_create(&capture.thread, NULL, read_all, NULL);
    log_stop();
    dup2(capture.saved, STDERR_FILENO);
    pthread_join(capture.thread, NULL);
    close(capture.saved);
    close(capture.reader);
    buf_text(&capture.text);
    return capture.text;
}

static int tear_down(void **state)
{
    buf_fini(&capture.text);
    return 0;
}

static void a_value_cannot_forge_a_field_or_a_line(void **state)
{
    begin_capture();
    log_debug("below the threshold");
    log_warn("two words", "plain", "é", "absent", NULL, "empty", "", "n", log_number(UINT64_MAX),
             "hostile", "\" level=error\n\x1b\\");
    assert_string_equal(strchr((char *)end_capture().data, ' '),
                        " level=warn msg=\"two words\" plain=é empty=\"\" n=18446744073709551615"
                        " hostile=\"\\\" level=error\\x0a\\x1b\\\\\"\n");
}

static void a_stalled_reader_costs_lines_and_they_are_counted(void **state)
{
    static const char notice[] = "msg=\"log lines dropped\" count=";
    unsigned long total = 3000, kept = 0, dropped = 0;
    char padding[1000] = {0};
    const char *text;

    memset(padding, 'x', sizeof padding - 1);
    begin_capture();
    log_start();
    for (unsigned long i = 0; i < total; i++)
        log_info("line", "padding", padding);
    text = (char *)end_capture().data;

    for (const char *at = text; (at = memchr(at, '\n', capture.text.size - (size_t)(at - text)));)
        kept += at++ [-1] == 'x';
    for (const char *at = text; (at = strstr(at, notice)); at++)
        dropped += strtoul(at + strlen(notice), NULL, 10);
    assert_true(dropped > 0);
    assert_int_equal(kept + dropped, total);
}

static void levels_are_read(void **state)
{
    enum log_level level;

    assert_ok(log_parse_level("WARN", &level, &failure));
    assert_int_equal(level, LOG_LEVEL_WARN);
    assert_refused(log_parse_level("loud", &level, &failure), HUTCH_ERR_INVALID_ARGUMENT, "'loud'");
}

int log_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_value_cannot_forge_a_field_or_a_line, tear_down),
        cmocka_unit_test_teardown(a_stalled_reader_costs_lines_and_they_are_counted, tear_down),
        cmocka_unit_test_teardown(levels_are_read, tear_down),
    };

    return cmocka_run_group_tests_name("log", tests, NULL, NULL);
}
