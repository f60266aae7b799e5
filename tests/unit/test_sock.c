#include "unit.h"

#include "base/fs.h"
#include "base/sock.h"

#include <sys/socket.h>
#include <sys/stat.h>

static void check_connection(const char *path, mode_t mode)
{
    auto_close int listener = sock_listen(path, mode, &failure);
    auto_close int client = sock_connect(path, &failure);
    auto_close int served = accept(listener, NULL, NULL);
    struct stat status;
    char byte;

    assert_ok(served);
    assert_true(read(client, &byte, 1) < 0 && errno == EAGAIN);
    assert_true(write(served, "x", 1) == 1 && read(client, &byte, 1) == 1);
    require(stat(path, &status) == 0);
    assert_int_equal(status.st_mode, S_IFSOCK | mode);
}

static void the_mode_is_exact_whatever_the_umask(void **state)
{
    mode_t before = umask(0077);

    check_connection("shared", 0660);
    umask(0);
    check_connection("private", 0600);
    umask(before);
}

static void a_path_may_be_longer_than_an_address(void **state)
{
    assert_ok(fs_make_dirs(fs_path("%0200d", 0), 0700, &failure));
    check_connection(fs_path("%0200d/socket", 0), 0600);
    assert_refused(sock_listen(fs_path("./%0200d", 1), 0600, &failure), HUTCH_ERR_INTERNAL,
                   "too long");
}

static void failures_say_why(void **state)
{
    int listener = sock_listen("socket", 0600, &failure);

    assert_refused(sock_listen("socket", 0600, &failure), HUTCH_ERR_INTERNAL, "in use");
    fd_close(&listener);
    assert_refused(sock_connect("socket", &failure), HUTCH_ERR_INTERNAL, "refused");
    assert_refused(sock_connect("absent", &failure), HUTCH_ERR_INTERNAL, "absent");
    assert_int_equal(failure.errnum, ENOENT);
}

int sock_tests(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(the_mode_is_exact_whatever_the_umask),
        folder_test(a_path_may_be_longer_than_an_address),
        folder_test(failures_say_why),
    };

    return cmocka_run_group_tests_name("sock", tests, NULL, NULL);
}
