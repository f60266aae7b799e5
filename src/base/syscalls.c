#include "base/syscalls.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>

int syscalls_compile(const struct syscall_rule *rules, size_t count, struct buf *code,
                     struct error *err)
{
    auto_close int fd = memfd_create("seccomp", MFD_CLOEXEC);
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int result = fd < 0 || !filter ? -ENOMEM : 0;

    for (const struct syscall_rule *rule = rules; result == 0 && rule < rules + count; rule++)
        result = seccomp_rule_add_array(filter, rule->action, rule->call, rule->condition_count,
                                        rule->conditions);
    if (result == 0)
        result = seccomp_export_bpf(filter, fd);
    seccomp_release(filter);

    errno = -result;
    if (result < 0 || lseek(fd, 0, SEEK_SET) < 0 ||
        buf_read(code, fd, BPF_MAXINSNS * sizeof(struct sock_filter)) <= 0)
        return error_sys(err, "cannot make the seccomp filter");
    return 0;
}

int syscalls_restrict(const struct buf *code, struct error *err)
{
    struct sock_fprog filter = {(unsigned short)(code->size / sizeof(struct sock_filter)),
                                (struct sock_filter *)code->data};

    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter, 0, 0) < 0)
        return error_sys(err, "cannot install the seccomp filter");
    return 0;
}
