#include "vmm/qemu_filter.h"

#include "base/fs.h"
#include "base/syscalls.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define NAMESPACE_FLAGS                                                                            \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID |  \
     CLONE_NEWNET)

/*
 * Whatever is not here fails with ENOSYS, which libraries take as a cue to fall back. There is no
 * way to make a socket, a process or a namespace, or to change a file's name, owner or mode.
 */
static const struct syscall_rule rules[] = {
    /* clang-format off */
    /* Starting. QEMU's own filter then takes execve away. */
    ALLOW(execve), ALLOW(seccomp), ALLOW(arch_prctl), ALLOW(set_tid_address), ALLOW(uname),
    ALLOW(sysinfo), ALLOW(prlimit64), ALLOW(getrandom), ALLOW(getpid), ALLOW(gettid), ALLOW(getuid),
    ALLOW(geteuid), ALLOW(getgid), ALLOW(getegid), ALLOW(exit), ALLOW(exit_group),
    ALLOW_WHEN(prctl, 0, UINT32_MAX, PR_SET_NAME),
    ALLOW_WHEN(prctl, 0, UINT32_MAX, PR_SET_NO_NEW_PRIVS),
    ALLOW_WHEN(prctl, 0, UINT32_MAX, PR_SET_TIMERSLACK),

    /* Memory. */
    ALLOW(brk), ALLOW(mmap), ALLOW(munmap), ALLOW(mremap), ALLOW(mprotect), ALLOW(madvise),
    ALLOW(msync),

    /* Threads, signals and time. */
    ALLOW_WHEN(clone, 0, CLONE_THREAD | NAMESPACE_FLAGS, CLONE_THREAD),
    ALLOW(futex), ALLOW(set_robust_list), ALLOW(rseq), ALLOW(membarrier), ALLOW(sched_yield),
    ALLOW(sched_getaffinity), ALLOW(tgkill), ALLOW(rt_sigaction), ALLOW(rt_sigprocmask),
    ALLOW(rt_sigreturn), ALLOW(rt_sigpending), ALLOW(rt_sigtimedwait), ALLOW(sigaltstack),
    ALLOW(signalfd4), ALLOW(restart_syscall), ALLOW(clock_gettime), ALLOW(clock_getres),
    ALLOW(clock_nanosleep), ALLOW(gettimeofday),

    /* Descriptors. */
    ALLOW(read), ALLOW(readv), ALLOW(pread64), ALLOW(preadv), ALLOW(write), ALLOW(writev),
    ALLOW(pwrite64), ALLOW(pwritev), ALLOW(lseek), ALLOW(fdatasync), ALLOW(close), ALLOW(fcntl),
    ALLOW(dup), ALLOW(pipe2), ALLOW(eventfd2), ALLOW(poll), ALLOW(ppoll), ALLOW(epoll_create1),
    ALLOW(epoll_ctl), ALLOW(epoll_wait), ALLOW(accept4), ALLOW(listen), ALLOW(recvmsg),
    ALLOW(sendmsg), ALLOW(shutdown), ALLOW(getsockname), ALLOW(getpeername), ALLOW(getsockopt),
    ALLOW_WHEN(ioctl, 1, _IOC_TYPEMASK << _IOC_TYPESHIFT, KVMIO << _IOC_TYPESHIFT),
    ALLOW_WHEN(fallocate, 1, FALLOC_FL_PUNCH_HOLE, FALLOC_FL_PUNCH_HOLE),

    /* The TAP: its frames' format, but not its name, owner, link type, lifetime or programs. */
    ALLOW_WHEN(ioctl, 1, UINT32_MAX, TUNGETIFF),
    ALLOW_WHEN(ioctl, 1, UINT32_MAX, TUNGETVNETHDRSZ),
    ALLOW_WHEN(ioctl, 1, UINT32_MAX, TUNSETVNETHDRSZ),
    ALLOW_WHEN(ioctl, 1, UINT32_MAX, TUNSETOFFLOAD),

    /* Files in the jail. */
    ALLOW(access), ALLOW(readlink), ALLOW(fstat), ALLOW(newfstatat), ALLOW(fstatfs),
    ALLOW_WHEN(openat, 2, O_ACCMODE, O_RDONLY),
    ALLOW_WHEN(openat, 2, O_ACCMODE, O_WRONLY),
    ALLOW_WHEN(openat, 2, O_ACCMODE | O_CLOEXEC, O_RDWR | O_CLOEXEC),
    /* clang-format on */

    /*
     * QEMU opens its memory file for writing even when it maps it private, and that file is shared
     * with every sibling. It is also the only file that QEMU opens without O_CLOEXEC. So the filter
     * answers that call itself: "error 0" is descriptor 0, which the daemon has opened in the mode
     * that it sees fit.
     */
    WHEN(openat, SCMP_ACT_ERRNO(QEMU_MEMORY_FD), 2, O_ACCMODE | O_CLOEXEC, O_RDWR),
};

/* Compiling takes milliseconds, so it happens once. */
static struct {
    pthread_mutex_t lock;
    int fd;
} compiled = {PTHREAD_MUTEX_INITIALIZER, -1};

static int compile(struct error *err)
{
    auto_close int fd = memfd_create("seccomp", MFD_CLOEXEC);
    auto_buf struct buf code = {0};

    if (fd < 0)
        return error_sys(err, "cannot make the seccomp filter");
    if (syscalls_compile(rules, ARRAY_SIZE(rules), &code, err) < 0 ||
        fs_write_all(fd, code.data, code.size, err) < 0)
        return -1;
    return take_fd(&fd);
}

int qemu_filter_open(struct error *err)
{
    int fd;

    pthread_mutex_lock(&compiled.lock);
    if (compiled.fd < 0)
        compiled.fd = compile(err);
    fd = compiled.fd;
    pthread_mutex_unlock(&compiled.lock);

    if (fd >= 0 && (fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return error_sys(err, "cannot make the seccomp filter");
    return fd;
}
