/* Finding Firecracker, and what the daemon makes of a jail that Firecracker has had to itself. */
#include "unit.h"

#include "base/sock.h"
#include "vmm/backend.h"
#include "vmm/firecracker_find.h"

#include <sys/socket.h>
#include <sys/stat.h>

static void write_program(const char *path, const char *name, const char *version)
{
    const char *script = fs_path("#!/bin/sh\nprintf '%s v%s\\n\\nmore\\n'\n", name, version);

    assert_ok(fs_replace(path, script, strlen(script), 0755, &failure));
}

static void install(const char *folder, const char *version)
{
    assert_ok(fs_make_dirs(folder, 0755, &failure));
    write_program(fs_path("%s/firecracker", folder), "Firecracker", version);
    write_program(fs_path("%s/jailer", folder), "Jailer", version);
}

static void versions_with_known_faults_are_refused_by_name(void **state)
{
    static const struct {
        const char *version, *complaint;
    } cases[] = {
        {"0.25.2", "corrupts the snapshots"},
        {"1.9.1", "corrupts the snapshots"},
        {"1.14.4", "corrupts the snapshots"},
        {"1.15.0", "just after a restore"},
        {"1.16.0", "after a pause"},
        {"1.16.1", "after a pause"},
        {"1.17", "not a version"},
        {"1.17.", "not a version"},
        {"1.0.17000", "not a version"},
        {"", "does not tell"},
        {"1.17.0-dev"},
        {"1.17.0"},
        {"1.100.3"},
        {"2.0.0"},
    };
    struct vmm_host host = {.settings = &(struct vmm_settings){0}, .state_dir = "."};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        install("firecracker", cases[i].version);
        if (cases[i].complaint) {
            assert_refused(firecracker_find(&host, &failure), HUTCH_ERR_INVALID_STATE,
                           cases[i].complaint);
        } else {
            assert_ok(firecracker_find(&host, &failure));
            assert_string_equal(host.version, cases[i].version);
        }
    }
    write_program("firecracker/jailer", "Jailer", "1.17.0");
    assert_refused(firecracker_find(&host, &failure), HUTCH_ERR_INVALID_STATE, "one release");
}

static void the_setting_beats_the_state_folder_which_beats_path(void **state)
{
    auto_free char *path = strdup(getenv("PATH") ?: "");
    struct vmm_settings settings = {0};
    struct vmm_host host = {.settings = &settings, .state_dir = "state"};

    install("bin", "1.17.1");
    setenv("PATH", fs_path("%s/bin", (char *)*state), true);
    assert_ok(firecracker_find(&host, &failure));
    assert_string_equal(host.version, "1.17.1");

    install("state/firecracker", "1.17.2");
    assert_ok(firecracker_find(&host, &failure));
    assert_string_equal(host.version, "1.17.2");

    settings.firecracker = "chosen";
    assert_refused(firecracker_find(&host, &failure), HUTCH_ERR_NOT_FOUND, "chosen/firecracker");
    install("chosen", "1.17.3");
    assert_ok(firecracker_find(&host, &failure));
    assert_string_equal(host.version, "1.17.3");
    setenv("PATH", path, true);
}

static void only_a_socket_of_the_vmms_own_is_dialled(void **state)
{
    struct vmm vmm = {.folder = ".", .uid = geteuid()};
    auto_close int listener = sock_listen("elsewhere", 0600, &failure);
    auto_close int link = -1, served = -1;
    auto_buf struct buf heard = {0};

    require(mkdir("root", 0700) == 0 && symlink("../elsewhere", "root/link.sock") == 0);
    assert_int_equal(firecracker_backend.dial(&vmm), -1);
    require(rename("elsewhere", "root/link.sock") == 0);
    vmm.uid++;
    assert_int_equal(firecracker_backend.dial(&vmm), -1);
    assert_true(accept(listener, NULL, NULL) < 0 && errno == EAGAIN);

    vmm.uid--;
    link = firecracker_backend.dial(&vmm);
    served = accept(listener, NULL, NULL);
    require(link >= 0 && served >= 0);
    buf_read(&heard, served, KiB);
    assert_string_equal(buf_text(&heard), "CONNECT 1024\n");
}

static void sealing_removes_what_was_planted_and_follows_none_of_it(void **state)
{
    static const char *const files[] = {"outside/precious", "root/disk",   "root/.hidden",
                                        "root/run/file",    "root/memory", "root/image/file"};
    struct vmm vmm = {.folder = ".", .snapshot = "template"};
    struct stat root;

    require(mkdir("outside", 0700) == 0 && mkdir("root", 0700) == 0 && chmod("root", 0777) == 0 &&
            mkdir("root/run", 0700) == 0 && mkdir("root/image", 0700) == 0);
    require(symlink("../outside", "root/dev") == 0 &&
            symlink("../outside/precious", "root/api.sock") == 0);
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        assert_ok(fs_replace(files[i], "x", 1, 0600, &failure));

    assert_ok(firecracker_backend.seal(&vmm, &failure));
    assert_true(stat("root", &root) == 0 && root.st_mode == (S_IFDIR | 0755));
    assert_int_equal(access("outside/precious", F_OK), 0);
    assert_int_equal(unlink("root/disk"), 0);
    assert_int_equal(rmdir("root"), 0);
}

int firecracker_host_tests(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(versions_with_known_faults_are_refused_by_name),
        folder_test(the_setting_beats_the_state_folder_which_beats_path),
        folder_test(only_a_socket_of_the_vmms_own_is_dialled),
        folder_test(sealing_removes_what_was_planted_and_follows_none_of_it),
    };

    return cmocka_run_group_tests_name("firecracker_host", tests, NULL, NULL);
}
