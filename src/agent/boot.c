#include "agent/boot.h"

#include "agent/network.h"
#include "agent/rootfs.h"
#include "base/fs.h"
#include "base/guest.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define AWAIT_STEP_US 2000
#define AWAIT_STEPS 2500

/* Some programs close every descriptor up to the soft limit, so that one is not the highest. */
#define OPEN_FILES_SOFT 65536
#define OPEN_FILES_HARD 1048576

bool boot_await(bool (*found)(void *arg), void *arg)
{
    for (unsigned step = 0; step < AWAIT_STEPS; step++) {
        if (found(arg))
            return true;
        usleep(AWAIT_STEP_US);
    }
    return false;
}

static int open_as(int target, const char *path, struct error *err)
{
    int fd = open(path, O_RDWR | O_NOCTTY);

    if (fd < 0 || dup2(fd, target) < 0)
        return error_sys(err, "cannot open %s", path);
    if (fd != target)
        close(fd);
    return 0;
}

static int open_stdio(struct error *err)
{
    struct error no_console;

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if ((fd == STDIN_FILENO || open_as(fd, "/dev/console", &no_console) < 0) &&
            open_as(fd, "/dev/null", err) < 0)
            return -1;
    }
    return 0;
}

static int load_module(void *arg, const char *name, struct error *err)
{
    auto_close int fd = open(fs_path("/" GUEST_MODULES "/%s", name), O_RDONLY | O_CLOEXEC);

    /* ENODEV is a driver for hardware that this machine lacks. */
    if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST && errno != ENODEV))
        return error_sys(err, "cannot load the module %s", name);
    return 0;
}

/* The kernel's own limits scale with memory, and are tight in a small guest. */
static int raise_limits(struct error *err)
{
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES_SOFT, OPEN_FILES_HARD}) < 0 ||
        setrlimit(RLIMIT_NPROC, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) < 0)
        return error_sys(err, "cannot raise the resource limits");
    return fs_tell("/proc/sys/fs/file-max", "4194304", err);
}

int boot(struct error *err)
{
    umask(022);
    if (rootfs_mount_devices(err) < 0 || open_stdio(err) < 0 ||
        fs_each("/" GUEST_MODULES, load_module, NULL, err) < 0 || rootfs_switch(err) < 0 ||
        rootfs_furnish(err) < 0 || network_raise(err) < 0)
        return -1;
    return raise_limits(err);
}
