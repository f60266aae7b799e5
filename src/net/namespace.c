#include "net/namespace.h"

#include "base/fs.h"
#include "base/log.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>

#define OWN_NAMESPACE "/proc/thread-self/ns/net"

static const struct {
    const char *name, *value;
    bool optional; /* a kernel may be built without the feature that it turns off */
} sysctls[] = {
    /* A new namespace starts with the host's values of these. */
    {"ipv4/ip_forward", "0"},
    {"ipv4/conf/all/ignore_routes_with_linkdown", "0"},
    {"ipv4/conf/default/ignore_routes_with_linkdown", "0"},
    {"ipv6/conf/all/disable_ipv6", "1", .optional = true},
    {"ipv6/conf/default/disable_ipv6", "1", .optional = true},

    /* Only a SYN is judged, so nothing else may open a connection. */
    {"ipv4/tcp_syncookies", "0", .optional = true},

    /* Resets and ICMP errors get through the wall, and one guest cannot use up another's. */
    {"ipv4/fwmark_reflect", "1"},
    {"ipv4/icmp_ratemask", "0"},

    /* The next slot with an address learns nothing from the last. */
    {"ipv4/tcp_no_metrics_save", "1"},

    /* A VMM in here cannot squat on a gate's port. */
    {"ipv4/ip_local_port_range", "65534 65535"},
    {"ipv4/ip_unprivileged_port_start", "65534"},

    /* The wire is short and loses nothing: modest buffers fill it, and pacing would only cost. */
    {"ipv4/tcp_rmem", "4096 131072 1048576"},
    {"ipv4/tcp_wmem", "4096 1048576 1048576"},
    {"ipv4/tcp_congestion_control", "reno"},
};

static int open_own(struct error *err)
{
    int fd = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? error_sys(err, "cannot open " OWN_NAMESPACE) : fd;
}

/* A thread that was left behind would do its next job in the wrong network. */
static void go_home(int home)
{
    if (setns(home, CLONE_NEWNET) == 0)
        return;
    log_error("cannot return to the host's network namespace", "error", strerror(errno));
    abort();
}

int namespace_new(struct error *err)
{
    auto_close int home = open_own(err);
    int fd;

    if (home < 0)
        return -1;
    if (unshare(CLONE_NEWNET) < 0)
        return error_sys(err, "cannot make a network namespace");
    fd = open_own(err);
    go_home(home);
    return fd;
}

int namespace_check_foreign(int fd, struct error *err)
{
    struct stat ours, theirs;

    if (stat(OWN_NAMESPACE, &ours) < 0 || fstat(fd, &theirs) < 0)
        return error_sys(err, "cannot tell network namespaces apart");
    if (ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "that is the host's network namespace");
    return 0;
}

int namespace_run(int fd, int (*work)(void *arg, struct error *err), void *arg, struct error *err)
{
    auto_close int home = open_own(err);
    int result;

    if (home < 0)
        return -1;
    if (setns(fd, CLONE_NEWNET) < 0)
        return error_sys(err, "cannot enter the slots' network namespace");
    result = work(arg, err);
    go_home(home);
    return result;
}

int namespace_tune(struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(sysctls); i++)
        if (fs_tell(fs_path("/proc/sys/net/%s", sysctls[i].name), sysctls[i].value, err) < 0 &&
            !(sysctls[i].optional && err->errnum == ENOENT))
            return -1;
    return 0;
}
