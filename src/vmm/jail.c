/* hutch-jail: gives up everything, in stages, and then becomes the VMM. See jail.h. */
#include "vmm/jail.h"

#include "base/fs.h"
#include "base/privilege.h"
#include "base/text.h"
#include "base/units.h"
#include "vmm/cgroup.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define OPEN_FILES_MAX 256

static int limit_resources(uint64_t file_size_max, struct error *err)
{
    const struct {
        int resource;
        rlim_t most;
    } limits[] = {
        {RLIMIT_FSIZE, file_size_max},
        {RLIMIT_NOFILE, OPEN_FILES_MAX},
        {RLIMIT_CORE, 0},
    };

    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        if (setrlimit(limits[i].resource, &(struct rlimit){limits[i].most, limits[i].most}) < 0)
            return error_sys(err, "cannot set resource limits");
    }
    /* When the host runs out of memory, a sandbox goes before anything else does. */
    if (fs_tell("/proc/self/oom_score_adj", "500", err) < 0)
        return -1;
    /* Huge pages would make each idle VMM several MiB larger. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    return 0;
}

static int bind_mount(const char *from, const char *to, unsigned long flags)
{
    if (mount(from, to, NULL, MS_BIND, NULL) < 0)
        return -1;
    return mount(NULL, to, NULL, MS_REMOUNT | MS_BIND | MS_NOSUID | flags, NULL);
}

static int enter_namespaces(struct error *err)
{
    if (unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP) < 0 ||
        sethostname("", 0) < 0)
        return error_sys(err, "cannot make namespaces");
    return 0;
}

static int join_network(struct error *err)
{
    if (setns(JAIL_NETWORK_FD, CLONE_NEWNET) < 0 || close(JAIL_NETWORK_FD) < 0)
        return error_sys(err, "cannot join the slots' network namespace");
    return 0;
}

static int enter_root(const char *root, struct error *err)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        bind_mount(root, root, MS_NOEXEC) < 0 || chdir(root) < 0 ||
        bind_mount("/usr", JAIL_SYSTEM, MS_RDONLY | MS_NODEV) < 0)
        return error_sys(err, "cannot mount %s", root);
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return error_sys(err, "cannot leave the host's root");
    return 0;
}

static int filter_system_calls(struct error *err)
{
    static struct sock_filter code[BPF_MAXINSNS];
    ssize_t size = pread(JAIL_FILTER_FD, code, sizeof code, 0);
    struct sock_fprog filter = {(unsigned short)(size / (ssize_t)sizeof code[0]), code};

    if (size < 0 || close(JAIL_FILTER_FD) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter, 0, 0) < 0)
        return error_sys(err, "cannot install the seccomp filter");
    return 0;
}

static int confine(const char *folder, const char *user, struct error *err)
{
    uint64_t uid;

    if (unshare(CLONE_NEWNET) < 0)
        return error_sys(err, "cannot make a network namespace");
    if (units_count(user, 1, UINT32_MAX - 1, &uid, err) < 0 ||
        enter_root(fs_path("%s/root", folder), err) < 0 || privilege_drop((uid_t)uid, err) < 0)
        return -1;
    return filter_system_calls(err);
}

static int jail(int argc, char **argv, struct error *err)
{
    uint64_t file_size_max;

    if (argc < 5)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "only hutchd should run this");
    if (units_count(argv[3], 1, INT64_MAX, &file_size_max, err) < 0)
        return -1;

    if (cgroup_join(argv[1], err) < 0 || limit_resources(file_size_max, err) < 0 ||
        enter_namespaces(err) < 0)
        return -1;
    if (text_equal(argv[2], JAIL_OWN_JAILER) ? join_network(err) : confine(argv[1], argv[2], err))
        return -1;
    execv(argv[4], argv + 4);
    return error_sys(err, "cannot run %s", argv[4]);
}

int main(int argc, char **argv)
{
    struct error err;

    jail(argc, argv, &err);
    fprintf(stderr, "hutch-jail: %s\n", err.message);
    _exit(1);
}
