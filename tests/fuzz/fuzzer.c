/* The targets under libFuzzer. Usage: fuzzer --target=NAME [LIBFUZZER_ARG...] */
#include "fuzz.h"

#include "base/fs.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#define TARGET_FLAG "--target="

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static fuzz_fn *target;

static void enter_namespace(void)
{
    const char *users = fs_path("0 %u 1", geteuid()), *groups = fs_path("0 %u 1", getegid());

    if (geteuid() == 0) {
        require(unshare(CLONE_NEWNS) == 0);
        return;
    }
    require(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0);
    assert_ok(fs_tell("/proc/self/setgroups", "deny", &failure));
    assert_ok(fs_tell("/proc/self/uid_map", users, &failure));
    assert_ok(fs_tell("/proc/self/gid_map", groups, &failure));
}

/*
 * The bug that is looked for may be a write to any path. So only the working folder stays writable,
 * for the corpus and the findings, and /tmp is a small one in memory that ends with the process.
 */
static void confine(void)
{
    struct mount_attr frozen = {.attr_set = MOUNT_ATTR_RDONLY};
    auto_close int here = -1;

    enter_namespace();
    require(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    here = open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    require(here >= 0 && mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &frozen, sizeof frozen) == 0);
    require(move_mount(here, "", AT_FDCWD, ".", MOVE_MOUNT_F_EMPTY_PATH) == 0 && fchdir(here) == 0);
    require(mount("scratch", "/tmp", "tmpfs", MS_NODEV | MS_NOSUID, "size=64m") == 0);
    fuzz_scratch = "/tmp/scratch";
    fuzz_clear();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *flag = *argc > 1 ? (*argv)[1] : "";

    target = fuzz_find(text_starts(flag, TARGET_FLAG) ? flag + strlen(TARGET_FLAG) : "");
    confine();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target((struct input){data, size});
    return 0;
}
