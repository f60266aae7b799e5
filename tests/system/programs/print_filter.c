/* Writes QEMU's seccomp filter to standard output, as hutch-jail would be given it. */
#include "vmm/qemu_filter.h"

#include <err.h>
#include <linux/filter.h>
#include <unistd.h>

int main(void)
{
    static struct sock_filter code[BPF_MAXINSNS];
    struct error why;
    int fd = qemu_filter_open(&why);
    ssize_t size;

    if (fd < 0)
        errx(1, "%s", why.message);
    size = pread(fd, code, sizeof code, 0);
    if (size < 0 || write(STDOUT_FILENO, code, (size_t)size) != size)
        err(1, "cannot copy the filter");
    return 0;
}
