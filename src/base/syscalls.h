/* Seccomp filters, from tables. Whatever a table does not name fails with ENOSYS. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <seccomp.h>

#undef EV_NONE /* ELF's, which comes with <seccomp.h> and clashes with libev's */

struct syscall_rule {
    int call;
    uint32_t action;
    unsigned condition_count;
    struct scmp_arg_cmp conditions[2];
};

/* clang-format off */
#define ALLOW(name) {SCMP_SYS(name), SCMP_ACT_ALLOW}
#define MASKED(index, mask, value) {index, SCMP_CMP_MASKED_EQ, mask, value}
#define WHEN(name, action, index, mask, value) {SCMP_SYS(name), action, 1, {MASKED(index, mask, value)}}
#define ALLOW_WHEN(name, index, mask, value) WHEN(name, SCMP_ACT_ALLOW, index, mask, value)
#define ALLOW_WHEN_BOTH(name, one, other) {SCMP_SYS(name), SCMP_ACT_ALLOW, 2, {one, other}}
/* clang-format on */

/* Appends the filter's BPF instructions to `code`. It takes milliseconds. */
int syscalls_compile(const struct syscall_rule *rules, size_t count, struct buf *code,
                     struct error *err);

/* Puts this thread, which must have given up new privileges, under a compiled filter. */
int syscalls_restrict(const struct buf *code, struct error *err);
