#include "unit.h"

#include "base/fs.h"
#include "base/spawn.h"

#include <fcntl.h>
#include <signal.h>

#define SHELL(script)                                                                              \
    .argv = (const char *[])                                                                       \
    {                                                                                              \
        "sh", "-c", script, NULL                                                                   \
    }
#define PATIENCE_MS 60000

static int run_to_end(const struct spawn *spawn)
{
    auto_close int pidfd = spawn_start(spawn, &failure);

    assert_ok(pidfd);
    return spawn_reap(pidfd);
}

static void both_outputs_are_collected(void **state)
{
    struct spawn spawn = {SHELL("cat; echo $A; pwd >&2"), (const char *[]){"A=b", NULL}, "/"};
    auto_buf struct buf output = {0};

    assert_ok(spawn_run(&spawn, PATIENCE_MS, &output, &failure));
    assert_string_equal(buf_text(&output), "b\n/\n");
}

static void a_failure_quotes_the_end_of_the_output(void **state)
{
    struct spawn spawn = {SHELL("printf '%9999s\\n' cause; exit 3")};

    assert_refused(spawn_run(&spawn, PATIENCE_MS, NULL, &failure), HUTCH_ERR_INTERNAL, "status 3");
    assert_contains(failure.message, " cause");
}

static void a_program_that_overstays_is_killed(void **state)
{
    struct spawn open = {SHELL("exec sleep 20")}, closed = {SHELL("exec sleep 20 >&- 2>&-")};

    assert_refused(spawn_run(&open, 20, NULL, &failure), HUTCH_ERR_TIMEOUT, "20 ms");
    assert_refused(spawn_run(&closed, 100, NULL, &failure), HUTCH_ERR_TIMEOUT, "100 ms");
}

static void descriptors_may_swap_places_and_no_others_leak(void **state)
{
    auto_close int a = open("a", O_WRONLY | O_CREAT, 0600), b = open("b", O_WRONLY | O_CREAT, 0600);
    auto_close int stray = fcntl(a, F_DUPFD, 50);
    auto_buf struct buf contents = {0};
    int fds[16];

    require(a < b && b < (int)ARRAY_SIZE(fds));
    memset(fds, -1, sizeof fds);
    fds[a] = b;
    fds[b] = a;
    assert_int_equal(
        run_to_end(&(struct spawn){
            SHELL(fs_path("cd /proc/$$/fd; echo 1 >%d; echo 2 >%d; ! [ -e %d ]", a, b, stray)),
            .fds = fds, .fd_count = b + 1}),
        0);
    assert_ok(fs_read("a", 9, &contents, &failure));
    assert_ok(fs_read("b", 9, &contents, &failure));
    assert_string_equal(buf_text(&contents), "2\n1\n");
}

static void a_child_starts_with_default_signals(void **state)
{
    sighandler_t before = signal(SIGPIPE, SIG_IGN);
    int status = run_to_end(&(struct spawn){SHELL("kill -PIPE $$")});

    signal(SIGPIPE, before);
    assert_int_equal(status, 128 + SIGPIPE);
}

static void a_missing_program_is_named(void **state)
{
    struct spawn spawn = {(const char *[]){"hutch-nonesuch", NULL}};
    char path[PATH_MAX];

    assert_refused(spawn_start(&spawn, &failure), HUTCH_ERR_NOT_FOUND, "hutch-nonesuch");
    assert_refused(spawn_find("./absent", path, &failure), HUTCH_ERR_NOT_FOUND, "./absent");
    assert_refused(spawn_find_own("nonesuch", path, &failure), HUTCH_ERR_NOT_FOUND, "reinstall");
    assert_ok(spawn_find_own(program_invocation_short_name, path, &failure));
}

int spawn_tests(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(both_outputs_are_collected),
        folder_test(a_failure_quotes_the_end_of_the_output),
        folder_test(a_program_that_overstays_is_killed),
        folder_test(descriptors_may_swap_places_and_no_others_leak),
        folder_test(a_child_starts_with_default_signals),
        folder_test(a_missing_program_is_named),
    };

    return cmocka_run_group_tests_name("spawn", tests, NULL, NULL);
}
