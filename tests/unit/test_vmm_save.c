/* Saving, with the test in the VMM's place, and where what was saved can be resumed. */
#include "unit.h"

#include "base/syscalls.h"
#include "vmm/backend.h"
#include "vmm/pages.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define MEMORY_SIZE (32 * MiB)

static void put(const char *path, const char *text)
{
    assert_ok(fs_replace(path, text, strlen(text), 0600, &failure));
}

static void expect_start(const char *path, const char *text)
{
    auto_buf struct buf found = {0};

    assert_ok(fs_read(path, MiB, &found, &failure));
    assert_string_equal(buf_text(&found), text);
}

/* Returns whether the copy has the changed pages, and no others. */
static bool copies_changes(void)
{
    auto_close int base = open("base", O_RDWR | O_CREAT | O_TRUNC, 0600);
    auto_close int copy = open("copy", O_RDWR | O_CREAT | O_TRUNC, 0600);
    size_t page = (size_t)getpagesize(), pages = MEMORY_SIZE / page;
    char *memory, *copied;
    bool right = true;

    require(ftruncate(base, MEMORY_SIZE) == 0 && ftruncate(copy, MEMORY_SIZE) == 0);
    for (size_t i = 0; i < pages; i++) {
        require(pwrite(base, "b", 1, (off_t)(i * page)) == 1);
        require(pwrite(copy, "c", 1, (off_t)(i * page)) == 1);
    }
    memory = mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, base, 0);
    copied = mmap(NULL, MEMORY_SIZE, PROT_READ, MAP_SHARED, copy, 0);
    require(memory != MAP_FAILED && copied != MAP_FAILED);

    /* More ranges than one batch holds, and then a long one that runs to the very end. */
    for (size_t i = 0; i < pages; i++) {
        if (memory[i * page] == 'b' && (i % 3 == 0 || i > pages - 200))
            memory[i * page] = (char)(i % 2); /* which leaves half of them all zeros */
    }
    assert_ok(pages_copy_changed(getpid(), "base", "copy", &failure));
    for (size_t i = 0; i < pages; i++)
        right &= copied[i * page] == (memory[i * page] == 'b' ? 'c' : memory[i * page]);
    munmap(memory, MEMORY_SIZE);
    munmap(copied, MEMORY_SIZE);
    return right;
}

static void only_the_changed_pages_are_copied(void **state)
{
    assert_true(copies_changes());
    assert_refused(pages_copy_changed(getpid(), "base", "copy", &failure), HUTCH_ERR_INTERNAL,
                   "has not mapped");
}

static void so_they_are_on_a_kernel_that_cannot_scan(void **state)
{
    pid_t child = fork();
    int status;

    if (child == 0) {
        scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

        _exit(seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOTTY), SCMP_SYS(ioctl), 0) < 0 ||
              seccomp_load(filter) < 0 || !copies_changes());
    }
    require(waitpid(child, &status, 0) == child);
    assert_int_equal(status, 0);
}

static pid_t victim;

static void end_victim(int number)
{
    kill(victim, SIGKILL);
    waitpid(victim, NULL, 0);
}

static void a_process_that_ends_meanwhile_fails_the_copy(void **state)
{
    auto_close int base = open("base", O_RDWR | O_CREAT, 0600), folder = open(".", O_RDONLY);
    char *memory = mmap(NULL, MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE, base, 0);

    require(memory != MAP_FAILED && ftruncate(base, MiB) == 0);
    put("copy", "");
    memory[MiB - 1] = 1;
    require((victim = fork()) >= 0);
    if (victim == 0)
        _exit((int)sleep(60));
    munmap(memory, MiB);

    /* The signal comes with the write of that page, when no other call is left to fail. */
    signal(SIGIO, end_victim);
    require(fcntl(folder, F_NOTIFY, DN_MODIFY) == 0);
    assert_refused(pages_copy_changed(victim, "base", "copy", &failure), HUTCH_ERR_SANDBOX_FAILED,
                   "has ended");
}

static struct vmm make_machine(struct vmm_host *host)
{
    struct vmm vmm = {.host = host,
                      .backend = &firecracker_backend,
                      .folder = "machine",
                      .pidfd = -1,
                      .uid = geteuid(),
                      .size = {1, 1, 1},
                      .image = "image",
                      .snapshot = "parent"};

    assert_ok(fs_remove("machine", &failure) ?: fs_remove("saved", &failure));
    assert_ok(fs_make_dirs("parent", 0700, &failure));
    put("image", "image");
    put("parent/memory", "memory");
    put("parent/disk", "disk");
    assert_ok(vmm_make_jail(&vmm, &failure));
    assert_ok(fs_remove("parent", &failure) ?: fs_remove("image", &failure));
    return vmm;
}

static void a_save_needs_no_parent_and_keeps_what_one_before_it_gave_up(void **state)
{
    struct vmm_host host = {0};
    struct vmm vmm = make_machine(&host);
    struct stat status;

    assert_ok(vmm_save_begin(&vmm, "given up", true, &failure));
    expect_start("machine/root/memory", "memory");
    put("machine/root/memory", "merged");
    assert_int_equal(access("machine/" VMM_SAVING_MARK, F_OK), 0);

    assert_ok(vmm_export(&vmm, "saved", &failure));
    assert_int_equal(access("machine/" VMM_SAVING_MARK, F_OK), -1);
    expect_start("saved/memory", "merged");
    expect_start("saved/disk", "disk");
    expect_start("saved/image", "image");
    expect_start("machine/base", "memory");
    assert_true(stat("saved/memory", &status) == 0 && status.st_nlink == 1 &&
                status.st_mode == (S_IFREG | 0444));
}

static void a_file_that_is_a_link_a_pipe_or_too_long_is_not_saved(void **state)
{
    static const char *const files[] = {"machine/root/memory", "machine/root/state",
                                        "machine/root/disk"};
    struct vmm_host host = {.reflinks = true};

    put("precious", "precious");
    for (size_t i = 0; i < 3 * ARRAY_SIZE(files); i++) {
        struct vmm vmm = make_machine(&host);
        const char *path = files[i / 3];

        unlink(path);
        if (i % 3 == 0)
            require(symlink("../../precious", path) == 0);
        else if (i % 3 == 1)
            require(mkfifo(path, 0600) == 0);
        else
            require(mknod(path, S_IFREG | 0600, 0) == 0 && truncate(path, 17 * MiB) == 0);
        assert_int_equal(vmm_export(&vmm, "saved", &failure), -1);
        assert_contains(failure.message, path);
    }
}

static void a_disk_is_salvaged_past_a_stale_cgroup_and_again(void **state)
{
    struct vmm_host host = {0};
    struct vmm vmm = make_machine(&host);

    require(mkdir("machine/cgroups", 0700) == 0 && symlink("../../gone", "machine/cgroups/0") == 0);
    assert_ok(vmm_salvage(&vmm, "first", &failure));
    assert_ok(vmm_salvage(&vmm, "saved", &failure));
    require(unlink("machine/root/disk") == 0 && symlink("../image", "machine/root/disk") == 0);
    assert_refused(vmm_salvage(&vmm, "third", &failure), HUTCH_ERR_CORRUPT, "not a regular file");

    require(mkdir("machine/cgroups", 0700) == 0 && symlink("../../gone", "machine/cgroups/0") == 0);
    assert_ok(vmm_remove_jail(&vmm, &failure));
    expect_start("saved/disk", "disk");
    expect_start("saved/image", "image");
}

#define CPU(model, flags) "model name\t: " model "\nflags\t\t: " flags "\n"

/* `words` is NULL where the memory may be resumed. */
#define expect_verdict(host, field, value, words)                                                  \
    do {                                                                                           \
        struct stored_snapshot_manifest saved = vmm_host_describe(host);                           \
        saved.field = value;                                                                       \
        judge(host, &saved, words);                                                                \
    } while (0)

static void judge(const struct vmm_host *host, const struct stored_snapshot_manifest *saved,
                  const char *words)
{
    if (words)
        assert_refused(vmm_host_check(host, saved, &failure), HUTCH_ERR_INCOMPATIBLE, words);
    else
        assert_ok(vmm_host_check(host, saved, &failure));
}

static void what_differs_is_named_unless_it_is_harmless(void **state)
{
    struct vmm_host host = {.name = "qemu",
                            .version = "7.2.22 (Debian 1)",
                            .isolation = HUTCH_ISOLATION_HARDWARE,
                            .cpu = CPU("Z 80", "sse avx2"),
                            .clock_rate_khz = 3000000,
                            .system.release = "6.12.3-cloud"};

    expect_verdict(&host, backend, "firecracker",
                   "VMM differs: the memory was saved with firecracker, and this host has qemu");
    expect_verdict(&host, isolation, HUTCH_ISOLATION_EMULATED,
                   "'emulated', and this host has 'hardware'");
    expect_verdict(&host, layout, 1, "with layout 1, and");
    expect_verdict(&host, backend_version, "7.2.9 (Debian 2)", NULL);
    expect_verdict(&host, backend_version, "7.20.0", "VMM's version");
    expect_verdict(&host, backend_version, "", "VMM's version");
    expect_verdict(&host, host_kernel, "6.12.40", NULL);
    expect_verdict(&host, host_kernel, "6.1.3",
                   "host kernel differs: the memory was saved with 6.1.3, and");
    expect_verdict(&host, cpu, CPU("Z 80", "avx2"), NULL);
    expect_verdict(&host, cpu, CPU("Z 80", "sse avx"),
                   "CPU differs: the memory was saved with avx,");
    expect_verdict(&host, cpu, CPU("Z 8", "sse"), "'Z 8', and this host has 'Z 80'");

    host.isolation = HUTCH_ISOLATION_EMULATED;
    expect_verdict(&host, host_kernel, "5.10.0", NULL);
    expect_verdict(&host, cpu, CPU("Z 8", "mmx"), NULL);
    expect_verdict(&host, clock_khz, 3001000, NULL);
    expect_verdict(&host, clock_khz, 2500000,
                   "CPU differs: the memory was saved with a clock of 2500000 kHz");
}

int vmm_save_tests(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(only_the_changed_pages_are_copied),
        folder_test(so_they_are_on_a_kernel_that_cannot_scan),
        folder_test(a_process_that_ends_meanwhile_fails_the_copy),
        folder_test(a_save_needs_no_parent_and_keeps_what_one_before_it_gave_up),
        folder_test(a_file_that_is_a_link_a_pipe_or_too_long_is_not_saved),
        folder_test(a_disk_is_salvaged_past_a_stale_cgroup_and_again),
        cmocka_unit_test(what_differs_is_named_unless_it_is_harmless),
    };

    return cmocka_run_group_tests_name("vmm_save", tests, NULL, NULL);
}
