/* Whether memory that was saved on one host, or under one version, can be resumed on another. */
#include "vmm/host.h"

#include "base/mem.h"
#include "base/text.h"

#include <inttypes.h>

#define CLOCK_TOLERANCE 200 /* one part in this many */

struct stored_snapshot_manifest vmm_host_describe(const struct vmm_host *host)
{
    return (struct stored_snapshot_manifest){
        .backend = host->name,
        .backend_version = host->version,
        .isolation = host->isolation,
        .layout = VMM_LAYOUT,
        .cpu = host->cpu,
        .clock_khz = host->clock_rate_khz,
        .host_kernel = host->system.release,
    };
}

#define differs(err, what, format, theirs, ours)                                                   \
    error_set(err, HUTCH_ERR_INCOMPATIBLE,                                                         \
              "the " what " differs: the memory was saved with " format                            \
              ", and this host has " format,                                                       \
              theirs, ours)

/* Whether two versions agree up to their second number. */
static bool is_same_series(const char *a, const char *b)
{
    size_t size = strcspn(a, ".");

    if (a[size] == '.')
        size += 1 + strspn(a + size + 1, "0123456789");
    return size > 0 && strncmp(a, b, size) == 0 && (b[size] < '0' || b[size] > '9');
}

/* What follows "KEY: " in lines like those of /proc/cpuinfo. */
static char *cpu_fact(const char *cpu, const char *key)
{
    const char *line = strstr(cpu, key);
    const char *value = line ? line + strlen(key) + strspn(line + strlen(key), "\t :") : "";

    return mem_printf("%.*s", (int)strcspn(value, "\n"), value);
}

/* A guest on KVM has seen the real CPU, and goes on using whatever it found there. */
static int check_cpu(const char *saved, const char *here, struct error *err)
{
    auto_free char *their_model = cpu_fact(saved, "model name"),
                   *our_model = cpu_fact(here, "model name");
    auto_free char *their_flags = cpu_fact(saved, "flags"), *our_flags = cpu_fact(here, "flags");
    auto_free char *offered = mem_printf(" %s ", our_flags);

    if (!text_equal(their_model, our_model))
        return differs(err, "CPU", "'%s'", their_model, our_model);
    for (char *rest = their_flags, *flag; (flag = strsep(&rest, " "));) {
        auto_free char *word = mem_printf(" %s ", flag);

        if (*flag && !strstr(offered, word))
            return differs(err, "CPU", "%s", flag, "no such flag");
    }
    return 0;
}

/* An emulated guest sees nothing of the host but its cycle counter, and keeps time by that. */
static int check_clock(uint64_t saved_khz, uint64_t here_khz, struct error *err)
{
    if (MAX(saved_khz, here_khz) - MIN(saved_khz, here_khz) > here_khz / CLOCK_TOLERANCE)
        return differs(err, "CPU", "a clock of %" PRIu64 " kHz", saved_khz, here_khz);
    return 0;
}

static const char *isolation_name(enum hutch_isolation isolation)
{
    return isolation == HUTCH_ISOLATION_HARDWARE ? "hardware" : "emulated";
}

int vmm_host_check(const struct vmm_host *host, const struct stored_snapshot_manifest *saved,
                   struct error *err)
{
    if (!text_equal(saved->backend, host->name))
        return differs(err, "VMM", "%s", saved->backend, host->name);
    if (saved->isolation != host->isolation)
        return differs(err, "isolation", "'%s'", isolation_name(saved->isolation),
                       isolation_name(host->isolation));
    if (saved->layout != VMM_LAYOUT)
        return differs(err, "layout of the virtual hardware", "layout %u", saved->layout,
                       VMM_LAYOUT);
    /* Neither VMM keeps the format of its state from one series to the next. */
    if (!is_same_series(saved->backend_version, host->version))
        return differs(err, "VMM's version", "%s", saved->backend_version, host->version);

    if (host->isolation == HUTCH_ISOLATION_EMULATED)
        return check_clock(saved->clock_khz, host->clock_rate_khz, err);
    /* What KVM shows a guest, and saves of it, changes with the host's kernel. */
    if (!is_same_series(saved->host_kernel, host->system.release))
        return differs(err, "host kernel", "%s", saved->host_kernel, host->system.release);
    return check_cpu(saved->cpu, host->cpu, err);
}
