#include "gate/filter.h"

#include "base/syscalls.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define INT_IS(index, value) MASKED(index, UINT32_MAX, value)

/*
 * A gate holds sockets of the host's own network, and must not be able to point one elsewhere. So
 * there is no connect, bind or listen; no sendmsg, whose address a filter cannot see; no Fast Open,
 * which connects; and no option or ioctl that bears on routing. Nor is there any way to a file, a
 * process or new code.
 */
static const struct syscall_rule rules[] = {
    /* clang-format off */
    /* Sockets. */
    ALLOW(accept4), ALLOW(getsockname), ALLOW(shutdown), ALLOW(close),
    ALLOW(read), ALLOW(recvfrom), ALLOW(recvmsg), ALLOW(write), ALLOW(splice),
    ALLOW_WHEN_BOTH(sendto, MASKED(3, MSG_FASTOPEN, 0), MASKED(4, UINT64_MAX, 0)),
    ALLOW_WHEN_BOTH(setsockopt, INT_IS(1, IPPROTO_TCP), INT_IS(2, TCP_NODELAY)),
    ALLOW_WHEN_BOTH(setsockopt, INT_IS(1, IPPROTO_TCP), INT_IS(2, TCP_QUICKACK)),
    ALLOW_WHEN_BOTH(setsockopt, INT_IS(1, SOL_SOCKET), INT_IS(2, SO_LINGER)),
    ALLOW_WHEN_BOTH(getsockopt, INT_IS(1, SOL_SOCKET), INT_IS(2, SO_MEMINFO)),

    /* The loop. libev makes its epoll set anew if it finds it out of step. */
    ALLOW(epoll_create1), ALLOW(epoll_ctl), ALLOW(epoll_wait), ALLOW(epoll_pwait),
    ALLOW(clock_gettime), ALLOW(gettimeofday), ALLOW(time), ALLOW(restart_syscall),

    /* Memory. */
    ALLOW(brk), ALLOW(munmap), ALLOW(mremap),
    ALLOW_WHEN_BOTH(mmap, MASKED(2, PROT_EXEC, 0), MASKED(3, MAP_ANONYMOUS, MAP_ANONYMOUS)),
    ALLOW_WHEN(mprotect, 2, PROT_EXEC, 0),
    ALLOW_WHEN(madvise, 2, UINT32_MAX, MADV_DONTNEED),

    /* OpenSSL's random numbers and locks. */
    ALLOW(getrandom), ALLOW(getpid), ALLOW(futex),

    /* Ending, by abort() too. No other process has its user, so it can signal only itself. */
    ALLOW(exit_group), ALLOW(gettid), ALLOW(tgkill), ALLOW(rt_sigprocmask), ALLOW(rt_sigreturn),
#ifdef __SANITIZE_ADDRESS__
    ALLOW(sigaltstack), ALLOW(sched_yield),
#endif
    /* clang-format on */
};

int filter_compile(struct buf *code, struct error *err)
{
    return syscalls_compile(rules, ARRAY_SIZE(rules), code, err);
}
