#include "bench/hardware.h"

#include "base/fs.h"
#include "base/mem.h"
#include "bench/session.h"

#include <sys/utsname.h>

#define CPUINFO_MAX (16 * MiB)

/* What follows "KEY<blanks>: " on the first line that has it, or NULL. `key` starts with "\n". */
static char *find_field(const char *text, const char *key)
{
    const char *line = strstr(text, key), *value = line ? strchr(line, ':') : NULL;

    if (!value)
        return NULL;
    value += 1 + strspn(value + 1, " ");
    return mem_check(strndup(value, strcspn(value, "\n")));
}

json_t *hardware_describe(void)
{
    auto_buf struct buf cpuinfo = {0};
    auto_free char *model = NULL, *flags = NULL;
    json_int_t memory = (json_int_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    struct utsname system = {0};

    uname(&system);
    if (fs_read("/proc/cpuinfo", CPUINFO_MAX, &cpuinfo, &(struct error){0}) == 0) {
        model = find_field(buf_text(&cpuinfo), "\nmodel name");
        flags = find_field(buf_text(&cpuinfo), "\nflags");
    }
    return json_pack("{so* sI sI so* so so}", "cpu", model ? report_text(model) : NULL, "cpus",
                     (json_int_t)sysconf(_SC_NPROCESSORS_ONLN), "memory_bytes", memory, "virtual",
                     flags ? json_boolean(strstr(flags, " hypervisor")) : NULL, "architecture",
                     report_text(system.machine), "kernel", report_text(system.release));
}
