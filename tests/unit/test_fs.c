#include "unit.h"

#include "base/fs.h"

#include <fcntl.h>
#include <sys/stat.h>

static void put(const char *path, const char *text)
{
    assert_ok(fs_replace(path, text, strlen(text), 0600, &failure));
}

static void expect_file(const char *path, const char *text)
{
    auto_buf struct buf contents = {0};

    assert_ok(fs_read(path, strlen(text), &contents, &failure));
    assert_string_equal(buf_text(&contents), text);
}

static struct stat status_of(const char *path)
{
    struct stat status;

    require(lstat(path, &status) == 0);
    return status;
}

static int note_name(void *names, const char *name, struct error *err)
{
    buf_printf(names, "%s ", name);
    return strcmp(name, "stop") == 0 ? error_set(err, HUTCH_ERR_CANCELLED, "stopped") : 0;
}

static void a_replacement_leaves_no_draft(void **state)
{
    auto_buf struct buf names = {0};

    put("file", "old and long");
    put("file", "new");
    expect_file("file", "new");
    require(mkdir("folder", 0700) == 0);
    assert_refused(fs_replace("folder", "", 0, 0600, &failure), HUTCH_ERR_INTERNAL, "folder");
    assert_ok(fs_each(".", note_name, &names, &failure));
    assert_string_equal(buf_text(&names), "file folder ");
}

static void a_read_has_a_limit(void **state)
{
    auto_buf struct buf contents = {0};

    put("file", "four");
    assert_refused(fs_read("file", 3, &contents, &failure), HUTCH_ERR_TOO_LARGE, "over 3 bytes");
}

static void a_listing_is_sorted_and_stops_at_a_failure(void **state)
{
    auto_buf struct buf names = {0};

    put("z", "");
    put("stop", "");
    put(".hidden", "");
    put("a", "");
    assert_ok(fs_each("absent", note_name, &names, &failure));
    assert_refused(fs_each(".", note_name, &names, &failure), HUTCH_ERR_CANCELLED, "stopped");
    assert_string_equal(buf_text(&names), "a stop ");
}

static void folders_are_made_with_their_parents(void **state)
{
    assert_ok(fs_make_dirs("a/b//c/", 0700, &failure));
    assert_ok(fs_make_dirs("a/b/c", 0700, &failure));
    assert_int_equal(status_of("a/b/c").st_mode, S_IFDIR | 0700);
    put("file", "");
    assert_refused(fs_make_dirs("file", 0700, &failure), HUTCH_ERR_INTERNAL, "Not a directory");
}

static void a_path_is_never_cut_short(void **state)
{
    assert_int_equal(strlen(fs_path("%*s", PATH_MAX - 1, "")), PATH_MAX - 1);
    assert_string_equal(fs_path("%*s", PATH_MAX, ""), "");
}

static void removal_follows_no_link(void **state)
{
    assert_ok(fs_make_dirs("kept", 0700, &failure));
    assert_ok(fs_make_dirs("tree/a/.b", 0700, &failure));
    put("kept/file", "safe");
    put("tree/a/.b/file", "");
    require(symlink("../../kept", "tree/a/link") == 0 && symlink("kept", "link") == 0);
    require(mkfifo("tree/fifo", 0600) == 0);

    assert_ok(fs_remove("tree", &failure));
    assert_ok(fs_remove("link", &failure));
    assert_ok(fs_remove("absent/too", &failure));
    assert_true(access("tree", F_OK) < 0 && access("link", F_OK) < 0);
    expect_file("kept/file", "safe");
}

static void removal_goes_deeper_than_any_path(void **state)
{
    for (int depth = 0; depth < 30; depth++) {
        require(mkdir(fs_path("%0200d", 0), 0700) == 0);
        require(chdir(fs_path("%0200d", 0)) == 0);
    }
    require(chdir(*state) == 0);
    assert_ok(fs_remove(fs_path("%0200d", 0), &failure));
    assert_int_equal(access(fs_path("%0200d", 0), F_OK), -1);
}

static void a_clone_is_equal_separate_and_sparse(void **state)
{
    auto_close int fd = open("from", O_WRONLY | O_CREAT, 0600);
    auto_buf struct buf from = {0}, to = {0};

    buf_printf(&from, "%200000s", "more than one block");
    require(pwrite(fd, from.data, from.size, 3 * MiB + 1) > 0 && pwrite(fd, "x", 1, 0) > 0);
    require(ftruncate(fd, 8 * MiB) == 0);
    buf_fini(&from);

    assert_ok(fs_clone("from", "to", 0666, &failure));
    assert_ok(fs_read("from", 8 * MiB, &from, &failure));
    assert_ok(fs_read("to", 8 * MiB, &to, &failure));
    require(to.size == from.size && memcmp(to.data, from.data, to.size) == 0);
    assert_int_not_equal(status_of("to").st_ino, status_of("from").st_ino);
    assert_int_equal(status_of("to").st_mode, S_IFREG | 0666);
    assert_in_range(status_of("to").st_blocks * 512, 0, MiB);
}

static void a_clone_takes_only_a_regular_file_to_a_new_name(void **state)
{
    put("file", "text");
    put("taken", "kept");
    require(symlink("file", "link") == 0 && mkfifo("fifo", 0600) == 0);
    assert_refused(fs_clone("link", "to", 0600, &failure), HUTCH_ERR_INTERNAL, "cannot open");
    assert_refused(fs_clone("fifo", "to", 0600, &failure), HUTCH_ERR_INTERNAL, "not a regular");
    assert_refused(fs_clone("file", "taken", 0600, &failure), HUTCH_ERR_INTERNAL, "exists");
    expect_file("taken", "kept");
}

static void sharing_makes_a_hard_link(void **state)
{
    put("file", "text");
    assert_ok(fs_share("file", "shared", &failure));
    assert_int_equal(status_of("shared").st_ino, status_of("file").st_ino);
}

int fs_tests(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_replacement_leaves_no_draft),
        folder_test(a_read_has_a_limit),
        folder_test(a_listing_is_sorted_and_stops_at_a_failure),
        folder_test(folders_are_made_with_their_parents),
        folder_test(a_path_is_never_cut_short),
        folder_test(removal_follows_no_link),
        folder_test(removal_goes_deeper_than_any_path),
        folder_test(a_clone_is_equal_separate_and_sparse),
        folder_test(a_clone_takes_only_a_regular_file_to_a_new_name),
        folder_test(sharing_makes_a_hard_link),
    };

    return cmocka_run_group_tests_name("fs", tests, NULL, NULL);
}
