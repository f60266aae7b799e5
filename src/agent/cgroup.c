#include "agent/cgroup.h"

#include "agent/memory.h"
#include "agent/rootfs.h"
#include "base/fs.h"
#include "base/list.h"
#include "base/mem.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define COMMANDS ROOTFS_CGROUPS "/commands"
#define CONTROLLERS "+cpu +memory +pids"

/* Against the agent's 100. Within it, commands share equally, however many processes each has. */
#define COMMANDS_CPU_WEIGHT 50

/* The kernel's own limits are one task for every 128 KiB, and 32768 process numbers. */
#define MEMORY_PER_TASK (192 * KiB)
#define TASKS_MAX 30000

/* A cgroup is used again only after a command this small, and if it leaves no more than that. */
#define REUSE_PEAK_MAX (4 * MiB)
#define REUSE_RESIDUE_MAX (512 * KiB)

struct cgroup {
    char name[24];
    int procs_fd, cpu_fd, peak_fd;
    uint64_t earlier_cpu_us;
    struct list node;
};

static int commands_fd = -1;
static struct list released = LIST_INITIALIZER(released);
static struct cgroup *vacant;

static uint64_t tasks_max(void)
{
    return MIN(memory.commands / MEMORY_PER_TASK, TASKS_MAX);
}

static int open_file(const char *cgroup, const char *file, int flags)
{
    char path[64];

    snprintf(path, sizeof path, "%s/%s", cgroup, file);
    return openat(commands_fd, path, flags | O_CLOEXEC);
}

static int set(const char *cgroup, const char *file, uint64_t value, struct error *err)
{
    auto_close int fd = open_file(cgroup, file, O_WRONLY);
    char text[24];
    int size = snprintf(text, sizeof text, "%" PRIu64, value);

    if (fd < 0 || write(fd, text, (size_t)size) < 0)
        return error_sys(err, "cannot set %s of a cgroup", file);
    return 0;
}

/* The number after `key` in a file of counters, or 0. */
static uint64_t read_counter(int fd, const char *key)
{
    char text[256] = "";
    const char *line = pread(fd, text, sizeof text - 1, 0) > 0 ? strstr(text, key) : NULL;

    return line ? strtoull(line + strlen(key), NULL, 10) : 0;
}

static uint64_t get(const char *cgroup, const char *file, const char *key)
{
    auto_close int fd = open_file(cgroup, file, O_RDONLY);

    return read_counter(fd, key);
}

int cgroups_init(struct error *err)
{
    if (fs_tell(ROOTFS_CGROUPS "/cgroup.subtree_control", CONTROLLERS, err) < 0 ||
        fs_make_dirs(COMMANDS, 0755, err) < 0 ||
        fs_tell(COMMANDS "/cgroup.subtree_control", CONTROLLERS, err) < 0)
        return -1;
    commands_fd = open(COMMANDS, O_PATH | O_CLOEXEC);
    if (commands_fd < 0)
        return error_sys(err, "cannot open " COMMANDS);
    if (set(".", "memory.max", memory.commands, err) < 0 ||
        set(".", "pids.max", tasks_max(), err) < 0)
        return -1;
    return set(".", "cpu.weight", COMMANDS_CPU_WEIGHT, err);
}

void cgroups_freeze(bool frozen)
{
    struct error seen_by_who_waits;

    set(".", "cgroup.freeze", frozen, &seen_by_who_waits);
}

bool cgroups_are_frozen(void)
{
    return get(".", "cgroup.events", "frozen ") > 0;
}

uint64_t cgroups_cpu_us(void)
{
    return get(".", "cpu.stat", "usage_usec ");
}

static void try_remove(struct cgroup *cgroup)
{
    if (unlinkat(commands_fd, cgroup->name, AT_REMOVEDIR) < 0 && errno == EBUSY)
        return;
    list_remove(&cgroup->node);
    free(cgroup);
}

void cgroups_sweep(void)
{
    list_each (cgroup, &released, struct cgroup, node)
        try_remove(cgroup);
}

static int create(struct cgroup *cgroup, struct error *err)
{
    if (mkdirat(commands_fd, cgroup->name, 0755) < 0)
        return error_sys(err, "cannot make a cgroup");
    cgroup->procs_fd = open_file(cgroup->name, "cgroup.procs", O_WRONLY);
    if (cgroup->procs_fd < 0)
        return error_sys(err, "cannot open a cgroup");
    cgroup->cpu_fd = open_file(cgroup->name, "cpu.stat", O_RDONLY);
    cgroup->peak_fd = open_file(cgroup->name, "memory.peak", O_RDWR);
    /* A fork bomb leaves enough for the command that comes to look at it. */
    return set(cgroup->name, "pids.max", tasks_max() * 3 / 4, err);
}

struct cgroup *cgroup_new(struct error *err)
{
    static uint64_t made;
    struct cgroup *cgroup;

    if (vacant)
        return take_ptr(vacant);
    cgroup = mem_new(struct cgroup);
    snprintf(cgroup->name, sizeof cgroup->name, "%" PRIu64, ++made);
    cgroup->procs_fd = cgroup->cpu_fd = cgroup->peak_fd = -1;
    if (create(cgroup, err) == 0)
        return cgroup;
    cgroup_release(cgroup);
    return NULL;
}

void cgroup_release(struct cgroup *cgroup)
{
    fd_close(&cgroup->procs_fd);
    fd_close(&cgroup->cpu_fd);
    fd_close(&cgroup->peak_fd);
    list_append(&released, &cgroup->node);
    try_remove(cgroup);
}

/* Before Linux 6.12 a peak cannot be reset, and so no cgroup is used twice. */
static bool renew(struct cgroup *cgroup)
{
    if (cgroup_peak_memory(cgroup) > REUSE_PEAK_MAX || cgroup_is_populated(cgroup) ||
        cgroup_saw_oom_kill(cgroup) || write(cgroup->peak_fd, "0", 1) < 0)
        return false;
    cgroup->earlier_cpu_us += cgroup_cpu_us(cgroup);
    return cgroup_peak_memory(cgroup) <= REUSE_RESIDUE_MAX;
}

void cgroup_recycle(struct cgroup *cgroup)
{
    if (!vacant && renew(cgroup))
        vacant = cgroup;
    else
        cgroup_release(cgroup);
}

int cgroup_join(const struct cgroup *cgroup)
{
    return write(cgroup->procs_fd, "0", 1) < 0 ? -1 : 0;
}

void cgroup_kill(const struct cgroup *cgroup)
{
    struct error already_gone;

    set(cgroup->name, "cgroup.kill", 1, &already_gone);
}

bool cgroup_is_populated(const struct cgroup *cgroup)
{
    return get(cgroup->name, "cgroup.events", "populated ") > 0;
}

bool cgroup_saw_oom_kill(const struct cgroup *cgroup)
{
    return get(cgroup->name, "memory.events", "oom_kill ") > 0;
}

uint64_t cgroup_cpu_us(const struct cgroup *cgroup)
{
    return read_counter(cgroup->cpu_fd, "usage_usec ") - cgroup->earlier_cpu_us;
}

uint64_t cgroup_peak_memory(const struct cgroup *cgroup)
{
    return read_counter(cgroup->peak_fd, "");
}
