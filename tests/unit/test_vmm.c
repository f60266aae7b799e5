/* What a VMM's end is put down to, when its cgroup has one count for it and its gate. */
#include "unit.h"

#include "base/spawn.h"
#include "vmm/backend.h"

#include <signal.h>
#include <sys/pidfd.h>

#define OUT_OF_MEMORY "ran out of memory"

static void attach(struct vmm *vmm)
{
}

static void on_failure(struct vmm *vmm, const struct error *err)
{
    failure = *err;
    ev_break(vmm->host->loop, EVBREAK_ONE);
}

static void set_oom_kills(struct vmm *vmm, unsigned count)
{
    auto_buf struct buf text = {0};

    buf_printf(&text, "oom 9\noom_kill %u\n", count);
    assert_ok(fs_make_dirs(vmm_path(vmm, "cgroups/0"), 0700, &failure));
    assert_ok(
        fs_replace(vmm_path(vmm, "cgroups/0/memory.events"), text.data, text.size, 0600, &failure));
}

/* A gate dies of each of the first kills. Then the count rises to `kills`, and the VMM dies. */
static const char *cause(unsigned gates, unsigned kills, int signal)
{
    static const struct vmm_backend backend = {.attach = attach};
    struct vmm_host host = {.backend = &backend, .folder = ".", .loop = ev_loop_new(0)};
    struct vmm vmm;

    vmm_init(&vmm, &host);
    vmm.on_failure = on_failure;
    assert_ok(fs_make_dirs(vmm.folder, 0700, &failure));
    assert_ok(tail_open(&vmm.console, vmm_path(&vmm, "console"), geteuid(), &failure));
    assert_ok(tail_open(&vmm.errors, vmm_path(&vmm, "errors"), geteuid(), &failure));
    assert_ok(vmm.pidfd = spawn_start(
                  &(struct spawn){.argv = (const char *[]){"sleep", "99", NULL}}, &failure));
    vmm_watch(&vmm);

    for (unsigned gate = 1; gate <= gates; gate++) {
        set_oom_kills(&vmm, gate);
        assert_true(vmm_gate_ran_out_of_memory(&vmm));
        assert_false(vmm_gate_ran_out_of_memory(&vmm));
    }
    set_oom_kills(&vmm, kills);
    require(pidfd_send_signal(vmm.pidfd, signal, NULL, 0) == 0);
    ev_run(host.loop, 0);

    vmm_unwatch(&vmm);
    assert_ok(vmm_kill(&vmm, &failure));
    vmm_fini(&vmm);
    ev_loop_destroy(host.loop);
    return failure.message;
}

static void a_kill_that_no_gate_accounts_for_is_the_vmms(void **state)
{
    assert_contains(cause(0, 1, SIGKILL), OUT_OF_MEMORY);
    assert_contains(cause(2, 3, SIGKILL), OUT_OF_MEMORY);
}

static void a_gates_kill_is_not_the_vmms(void **state)
{
    assert_contains(cause(2, 2, SIGKILL), "(SIGKILL)");
    assert_contains(cause(0, 1, SIGTERM), "(SIGTERM)");
}

int vmm_tests(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_kill_that_no_gate_accounts_for_is_the_vmms),
        folder_test(a_gates_kill_is_not_the_vmms),
    };

    return cmocka_run_group_tests_name("vmm", tests, NULL, NULL);
}
