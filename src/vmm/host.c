#include "vmm/backend.h"

#include "base/arch.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/spawn.h"
#include "base/text.h"

#include <stdio.h>

#define CLOCK_SAMPLE_US 20000

static const struct vmm_backend *const backends[] = {&firecracker_backend, &qemu_backend};

const struct vmm_backend *vmm_backend_find(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(backends); i++) {
        if (text_equal(backends[i]->name, name))
            return backends[i];
    }
    return NULL;
}

static char *describe_cpu(void)
{
    FILE *info = fopen("/proc/cpuinfo", "re");
    auto_buf struct buf description = {0};
    auto_free char *line = NULL;
    size_t capacity = 0;

    /* A blank line ends the first processor. */
    while (info && getline(&line, &capacity, info) > 1) {
        for (const char *const *key = arch.cpuinfo_keys; *key; key++) {
            if (text_starts(line, *key))
                buf_printf(&description, "%s", line);
        }
    }
    if (info)
        fclose(info);
    text_repair(buf_text(&description));
    return mem_strdup(buf_text(&description));
}

struct instant {
    uint64_t ns, cycles;
};

/* Of several tries, the one that was disturbed least. */
static struct instant sample_instant(void)
{
    uint64_t best_gap = UINT64_MAX;
    struct instant best = {0};

    for (int i = 0; i < 16; i++) {
        uint64_t before = arch_cycles();
        uint64_t ns = clock_read_ns(CLOCK_MONOTONIC_RAW);
        uint64_t gap = arch_cycles() - before;

        if (gap < best_gap) {
            best_gap = gap;
            best = (struct instant){ns, before + gap / 2};
        }
    }
    return best;
}

static uint64_t measure_clock_rate_khz(void)
{
    struct instant start = sample_instant(), end;

    usleep(CLOCK_SAMPLE_US);
    end = sample_instant();
    return (end.cycles - start.cycles) * 1000000 / (end.ns - start.ns);
}

int vmm_check_settings(const struct vmm_settings *settings, struct error *err)
{
    if (settings->backend && !vmm_backend_find(settings->backend))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "there is no back end called '%s'",
                         settings->backend);
    return 0;
}

int vmm_host_init(struct vmm_host *host, struct ev_loop *loop, const struct vmm_settings *settings,
                  const char *state_dir, const char *kernel, const char *initramfs,
                  struct error *err)
{
    host->loop = loop;
    host->settings = settings;
    host->state_dir = state_dir;
    host->kernel = kernel;
    host->initramfs = initramfs;
    host->folder = mem_printf("%s/machines", state_dir);
    host->cpu = describe_cpu();
    uname(&host->system);
    text_repair(host->system.release);
    host->clock_rate_khz = measure_clock_rate_khz();

    if (vmm_check_settings(settings, err) < 0 ||
        spawn_find_own("hutch-jail", host->jailer, err) < 0 ||
        fs_make_dirs(host->folder, 0700, err) < 0 ||
        cgroup_parent_init(&host->cgroups, settings->cgroup_parent, err) < 0)
        return -1;
    host->reflinks = fs_has_reflinks(host->folder);
    return uids_init(&host->uids, settings->uid_base, state_dir, err);
}

void vmm_host_fini(struct vmm_host *host)
{
    /* The folder only goes if it is empty. Otherwise a VMM may be alive, and keeps the lease. */
    if (host->folder && rmdir(host->folder) == 0)
        uids_fini(&host->uids);
    cgroup_parent_fini(&host->cgroups);
    free(host->folder);
    free(host->cpu);
}

const char *vmm_host_candidate(const struct vmm_host *host, enum hutch_isolation isolation,
                               size_t index)
{
    const char *wanted = host->settings->backend;

    for (size_t i = 0; i < ARRAY_SIZE(backends); i++) {
        if ((!wanted || text_equal(wanted, backends[i]->name)) &&
            (isolation == HUTCH_ISOLATION_HARDWARE || backends[i]->emulates) && index-- == 0)
            return backends[i]->name;
    }
    return NULL;
}

int vmm_host_select(struct vmm_host *host, const char *backend, enum hutch_isolation isolation,
                    struct error *err)
{
    host->backend = vmm_backend_find(backend);
    host->name = host->backend->name;
    host->isolation = isolation;
    if (host->backend->discover(host, err) < 0)
        return -1;
    if (isolation == HUTCH_ISOLATION_HARDWARE && access("/dev/kvm", R_OK | W_OK) < 0)
        return error_sys(err, "cannot use /dev/kvm");
    return 0;
}
