#include "image/kvm.h"

#include "base/fs.h"
#include "base/spawn.h"
#include "image/progress.h"
#include "rpc/schema.h"
#include "rpc/value.h"

#include <poll.h>
#include <string.h>
#include <sys/mman.h>

#define STATUS_FOLDER_IN_USE 2
#define PATIENCE_MS 500

#define OWN_CGROUP "systemd-run", "--scope", "--quiet", "-p", "Delegate=yes"

enum kvm_verdict kvm_verdict(const char *state_dir)
{
    auto_value struct stored_probe_verdict *verdict = NULL;
    auto_buf struct buf bytes = {0};
    struct error err;

    if (fs_read(fs_path("%s/probe", state_dir), 64 * KiB, &bytes, &err) == 0)
        verdict = rpc_value_parse(&rpc_type_probe_verdict, bytes.data, bytes.size, &err);
    if (!verdict)
        return KVM_UNKNOWN;
    return verdict->backend ? KVM_WORKS : KVM_BROKEN;
}

/* Under cgroup v2, a group that we share with a shell cannot hand controllers down to a VMM. */
static bool needs_own_cgroup(void)
{
    return access("/run/systemd/system", F_OK) == 0 &&
           access("/sys/fs/cgroup/cgroup.controllers", F_OK) == 0;
}

/* The question is what the host can do, whatever the configuration prefers. */
static int start(const char *hutchd, const char *state_dir, int log, struct error *err)
{
    const char *const argv[] = {
        OWN_CGROUP,
        hutchd,
        "--probe",
        "--state-dir",
        state_dir,
        "--set=vmm.backend=auto",
        "--set=vmm.isolation=auto",
        "--set=daemon.log_level=error",
        NULL,
    };
    size_t first = needs_own_cgroup() ? 0 : ARRAY_SIZE(((const char *[]){OWN_CGROUP}));

    return spawn_start(&(struct spawn){argv + first, .fds = (int[]){-1, -1, log}, .fd_count = 3},
                       err);
}

int kvm_probe(const char *state_dir, struct error *err)
{
    auto_close int log = memfd_create("log", MFD_CLOEXEC), pidfd = -1;
    char hutchd[PATH_MAX], said[ERROR_MESSAGE_MAX] = "";
    int status;

    if (log < 0)
        return error_sys(err, "cannot run hutchd");
    if (spawn_find_own("hutchd", hutchd, err) < 0)
        return -1;
    pidfd = start(hutchd, state_dir, log, err);
    if (pidfd < 0)
        return -1;
    if (poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, PATIENCE_MS) == 0)
        progress_step("Probing KVM with a real boot");
    status = spawn_reap(pidfd);
    if (status == 0 || status == STATUS_FOLDER_IN_USE)
        return 0;

    if (pread(log, said, sizeof said - 1, 0) > 0)
        said[strcspn(said, "\n")] = '\0';
    return error_set(err, HUTCH_ERR_INTERNAL, "'hutchd --probe' failed with status %d: %s", status,
                     said);
}
