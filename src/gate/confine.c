#include "gate/confine.h"

#include "base/fs.h"
#include "base/privilege.h"
#include "base/syscalls.h"
#include "gate/filter.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

#define END_FD (CONFINE_FIRST_FD + GATE_FDS)

/* Its two sockets, those that linger after it, and HTTP/1.1 servers behind an HTTP/2 guest. */
#define FDS_PER_FLOW 8
#define FDS_SPARE 1024

static struct buf filter;
static int empty_root = -1; /* a mount namespace */

/* Copying the host's mounts and dropping them takes milliseconds; entering the result does not. */
static int make_empty_root(struct error *err)
{
    auto_close int self = open("/proc/self/ns", O_PATH | O_CLOEXEC);
    auto_close int home = openat(self, "mnt", O_RDONLY | O_CLOEXEC);

    if (home < 0)
        return error_sys(err, "cannot open our mount namespace");
    if (privilege_leave_files(err) < 0)
        return -1;
    empty_root = openat(self, "mnt", O_RDONLY | O_CLOEXEC);
    if (empty_root < 0 || setns(home, CLONE_NEWNS) < 0)
        return error_sys(err, "cannot make an empty root");
    return 0;
}

int confine_prepare(struct error *err)
{
    if (unshare(CLONE_NEWNET | CLONE_NEWIPC) < 0)
        return error_sys(err, "cannot leave the host's network");
    return make_empty_root(err) ?: filter_compile(&filter, err);
}

/* It needs the host's files, and so comes first. */
static int leave_files(struct error *err)
{
    auto_close int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    if (fs_tell("/proc/self/oom_score_adj", "1000", err) < 0)
        return -1;
    if (dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0)
        return error_sys(err, "cannot open /dev/null");
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_sandbox_on_notify(NULL);
#endif
    if (setns(empty_root, CLONE_NEWNS) < 0)
        return error_sys(err, "cannot enter the empty root");
    return 0;
}

/* The nursery may be holding another sandbox's sockets. */
static int keep_only(const int fds[GATE_FDS], struct error *err)
{
    int moved[GATE_FDS];

    for (int i = 0; i < GATE_FDS; i++)
        moved[i] = fcntl(fds[i], F_DUPFD, END_FD);
    for (int i = 0; i < GATE_FDS; i++) {
        if (dup2(moved[i], CONFINE_FIRST_FD + i) < 0)
            return error_sys(err, "cannot arrange descriptors");
    }
    if (close_range(END_FD, ~0U, 0) < 0)
        return error_sys(err, "cannot close descriptors");
    return 0;
}

static int set_limits(uint32_t flows, struct error *err)
{
    static const int none[] = {RLIMIT_CORE, RLIMIT_NPROC, RLIMIT_MEMLOCK, RLIMIT_MSGQUEUE};
    struct rlimit files;

    for (size_t i = 0; i < ARRAY_SIZE(none); i++) {
        if (setrlimit(none[i], &(struct rlimit){0, 0}) < 0)
            return error_sys(err, "cannot set limits");
    }
    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return error_sys(err, "cannot read limits");
    files.rlim_cur = files.rlim_max = MIN(files.rlim_max, (rlim_t)flows * FDS_PER_FLOW + FDS_SPARE);
    if (setrlimit(RLIMIT_NOFILE, &files) < 0)
        return error_sys(err, "cannot set limits");
    return 0;
}

int confine_enter(const struct inner_nursery_spawn_params *params, const int fds[GATE_FDS],
                  struct error *err)
{
    if (leave_files(err) < 0 || keep_only(fds, err) < 0 || set_limits(params->flows, err) < 0 ||
        privilege_drop(params->uid, err) < 0)
        return -1;
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return error_sys(err, "cannot hide our memory");
    return 0;
}

int confine_seal(struct error *err)
{
    /* Standard error is the daemon's log. Only a sanitizer's report is worth a way into that. */
#ifndef __SANITIZE_ADDRESS__
    auto_close int log = dup(STDERR_FILENO);

    if (dup2(STDOUT_FILENO, STDERR_FILENO) < 0)
        return error_sys(err, "cannot let go of the log");
    if (syscalls_restrict(&filter, err) == 0)
        return 0;
    dup2(log, STDERR_FILENO);
    return -1;
#else
    return syscalls_restrict(&filter, err);
#endif
}
