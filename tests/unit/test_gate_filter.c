#include "unit.h"

#include "base/syscalls.h"
#include "gate/filter.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* clang-format off */
#define PROBE(allowed, name, ...) {#name "(" #__VA_ARGS__ ")", allowed, SYS_##name, {__VA_ARGS__}}
/* clang-format on */

/* Each has arguments with which the call itself fails, so nothing happens even if it is let by. */
static const struct probe {
    const char *name;
    bool allowed;
    long call, args[6];
} probes[] = {
    PROBE(false, socket, -1),
    PROBE(false, socketpair, -1),
    PROBE(false, connect, -1),
    PROBE(false, bind, -1),
    PROBE(false, listen, -1),
    PROBE(false, sendmsg, -1),
    PROBE(false, sendmmsg, -1),
    PROBE(true, sendto, -1, 0, 0, MSG_NOSIGNAL),
    PROBE(false, sendto, -1, 0, 0, 0, 1),
    PROBE(false, sendto, -1, 0, 0, 0, 1L << 32),
    PROBE(false, sendto, -1, 0, 0, MSG_FASTOPEN),
    PROBE(true, setsockopt, -1, IPPROTO_TCP, TCP_NODELAY),
    PROBE(true, setsockopt, -1, SOL_SOCKET, SO_LINGER),
    PROBE(true, getsockopt, -1, SOL_SOCKET, SO_MEMINFO),
    PROBE(false, getsockopt, -1, IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE),
    PROBE(false, setsockopt, -1, IPPROTO_TCP, TCP_FASTOPEN_CONNECT),
    PROBE(false, setsockopt, -1, IPPROTO_IP, IP_OPTIONS),
    PROBE(false, setsockopt, -1, SOL_SOCKET, SO_BINDTODEVICE),
    PROBE(false, ioctl, -1),
    PROBE(false, fcntl, -1),
    PROBE(false, dup, -1),
    PROBE(false, dup3, -1, -1),
    PROBE(false, openat, -1),
    PROBE(false, io_uring_setup, 0),
    PROBE(false, clone, CLONE_THREAD),
    PROBE(false, clone3, 0),
    PROBE(false, execve, 0),
    PROBE(false, setns, -1),
    PROBE(false, prctl, -1),
    PROBE(true, mmap, 0, 0, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1),
    PROBE(false, mmap, 0, 0, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1),
    PROBE(false, mmap, 0, 0, PROT_READ, MAP_SHARED, -1),
    PROBE(false, mprotect, 1, 1, PROT_EXEC),
};

static _Noreturn void run_probes(const struct buf *code, int *errors)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || syscalls_restrict(code, &failure) < 0)
        _exit(1);
    for (size_t i = 0; i < ARRAY_SIZE(probes); i++) {
        const long *args = probes[i].args;

        if (syscall(probes[i].call, args[0], args[1], args[2], args[3], args[4], args[5]) < 0)
            errors[i] = errno;
    }
    _exit(0);
}

static void a_gate_can_neither_make_nor_redirect_a_socket(void **state)
{
    const size_t size = ARRAY_SIZE(probes) * sizeof(int);
    int *errors = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    auto_buf struct buf code = {0};
    int status;
    pid_t child;

    require(errors != MAP_FAILED);
    assert_ok(filter_compile(&code, &failure));
    child = fork();
    if (child == 0)
        run_probes(&code, errors);
    require(waitpid(child, &status, 0) == child);
    assert_int_equal(status, 0);

    for (size_t i = 0; i < ARRAY_SIZE(probes); i++) {
        if (errors[i] == 0 || (errors[i] != ENOSYS) != probes[i].allowed)
            fail_msg("%s gave: %s", probes[i].name, strerror(errors[i]));
    }
    munmap(errors, size);
}

int gate_filter_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gate_can_neither_make_nor_redirect_a_socket),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
