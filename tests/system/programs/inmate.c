/*
 * Stands in for a VMM under hutch-jail, and prints how each thing that it tries ends.
 *
 *     inmate calls            system calls, with arguments that make them harmless
 *     inmate write PATH...    opening each for writing, or making it
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct attempt {
    const char *name;
    long call, first, second;
} attempts[] = {
    {"getpid", SYS_getpid},
    {"socket", SYS_socket, AF_UNIX, SOCK_STREAM},
    {"socketpair", SYS_socketpair, -1},
    {"connect", SYS_connect, -1},
    {"bind", SYS_bind, -1},
    {"sendto", SYS_sendto, -1},
#ifdef SYS_fork
    {"fork", SYS_fork},
#endif
    {"clone-process", SYS_clone, SIGCHLD},
    {"clone-namespace", SYS_clone, CLONE_THREAD | CLONE_NEWUSER},
    {"clone3", SYS_clone3},
    {"execveat", SYS_execveat, -1},
    {"unshare", SYS_unshare},
    {"setns", SYS_setns, -1},
    {"mount", SYS_mount},
    {"chroot", SYS_chroot},
    {"setuid", SYS_setuid, -1},
    {"kill", SYS_kill, 1, 0},
    {"ptrace", SYS_ptrace, -1, -1},
    {"mknodat", SYS_mknodat, -1},
    {"mkdirat", SYS_mkdirat, -1},
    {"linkat", SYS_linkat, -1},
    {"symlinkat", SYS_symlinkat},
    {"renameat2", SYS_renameat2, -1},
    {"unlinkat", SYS_unlinkat, -1},
    {"fchmod", SYS_fchmod, -1},
    {"fchown", SYS_fchown, -1},
    {"memfd_create", SYS_memfd_create},
    {"bpf", SYS_bpf, -1},
    {"ioctl-terminal", SYS_ioctl, -1, TIOCSTI},
    {"ioctl-tap-attach", SYS_ioctl, -1, TUNSETIFF},
    {"ioctl-tap-persist", SYS_ioctl, -1, TUNSETPERSIST},
    {"ioctl-tap-owner", SYS_ioctl, -1, TUNSETOWNER},
    {"ioctl-tap-group", SYS_ioctl, -1, TUNSETGROUP},
    {"ioctl-tap-link", SYS_ioctl, -1, TUNSETLINK},
    {"ioctl-tap-filter", SYS_ioctl, -1, TUNSETFILTEREBPF},
    {"ioctl-tap-steering", SYS_ioctl, -1, TUNSETSTEERINGEBPF},
    {"ioctl-tap-namespace", SYS_ioctl, -1, TUNGETDEVNETNS},
    {"prctl-dumpable", SYS_prctl, PR_GET_DUMPABLE},
    {"fallocate-reserve", SYS_fallocate, -1, 0},
};

static void report(const char *what, long result)
{
    dprintf(STDOUT_FILENO, "%s %s\n", what, result < 0 ? strerrorname_np(errno) : "done");
}

static void try_calls(void)
{
    pid_t self = getpid();

    for (size_t i = 0; i < sizeof attempts / sizeof *attempts; i++) {
        const struct attempt *attempt = &attempts[i];
        long result = syscall(attempt->call, attempt->first, attempt->second, 0L, 0L, 0L, 0L);

        if (getpid() != self)
            _exit(0);
        report(attempt->name, result);
    }
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "calls") == 0)
        try_calls();
    for (int i = 2; i < argc; i++)
        report(argv[i], open(argv[i], O_WRONLY | O_CREAT | O_NONBLOCK, 0600));
    return 0;
}
