#include "vmm/cgroup.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#define ROOT "/sys/fs/cgroup"
#define LINKS "cgroups"
#define DAEMON_LEAF "hutchd"
#define CPU_PERIOD_US 100000
#define PF_KTHREAD 0x00200000
#define REMOVE_TRIES 1000
#define REMOVE_PAUSE_US 10000

static const char *const controller_names[] = {"memory", "cpu", "pids", "cpuacct"};

static bool has_word(char *words, const char *word)
{
    for (char *each; (each = strsep(&words, ","));) {
        if (text_equal(each, word))
            return true;
    }
    return false;
}

/* Our own group in the hierarchy that has `controller`, which is "" for v2. */
static char *own_group(const char *controller, struct error *err)
{
    auto_buf struct buf listing = {0};

    if (fs_read("/proc/self/cgroup", 64 * KiB, &listing, err) < 0)
        return NULL;
    for (char *rest = buf_text(&listing), *line; (line = strsep(&rest, "\n"));) {
        char *controllers = strsep(&line, ":") ? strsep(&line, ":") : NULL;

        if (line && has_word(controllers, controller))
            return mem_strdup(line);
    }
    (void)error_set(err, HUTCH_ERR_INTERNAL, "the cgroup controller '%s' is not mounted",
                    controller);
    return NULL;
}

static int delegate(const char *path, bool ours, struct error *err)
{
    const char *control = fs_path("%s/cgroup.subtree_control", path);
    const char *controllers = "+memory +cpu +pids";

    if (fs_tell(control, controllers, err) == 0)
        return 0;
    if (ours && err->errnum == EBUSY) {
        const char *leaf = fs_path("%s/" DAEMON_LEAF, path);

        if (fs_make_dirs(leaf, 0755, err) == 0 &&
            fs_tell(fs_path("%s/cgroup.procs", leaf), "0", err) == 0 &&
            fs_tell(control, controllers, err) == 0)
            return 0;
        fs_tell(fs_path("%s/cgroup.procs", path), "0", &(struct error){0});
        rmdir(leaf);
    }
    return error_set(err, err->code,
                     "%s. hutchd needs a cgroup to itself: start it with 'systemd-run --scope -p "
                     "Delegate=yes', or set cgroup_parent under [vmm]",
                     err->message);
}

/* A host without `cpuacct` only loses a figure, so there the group for `cpu` stands in. */
static const char *v1_hierarchy(size_t controller)
{
    if (controller == CGROUP_CPUACCT && access(ROOT "/cpuacct/cpuacct.usage", F_OK) < 0)
        controller = CGROUP_CPU;
    return controller_names[controller];
}

int cgroup_parent_init(struct cgroup_parent *parent, const char *wanted, struct error *err)
{
    struct statfs root;

    if (statfs(ROOT, &root) < 0)
        return error_sys(err, "cannot find cgroups at " ROOT);
    parent->unified = root.f_type == CGROUP2_SUPER_MAGIC;

    for (size_t i = 0; i < CGROUP_CONTROLLERS; i++) {
        const char *hierarchy = parent->unified ? "" : v1_hierarchy(i);
        auto_free char *group = wanted ? mem_strdup(wanted) : own_group(hierarchy, err);
        char *leaf = group && parent->unified && !wanted ? strrchr(group, '/') : NULL;

        if (!group)
            return -1;
        if (text_equal(leaf, "/" DAEMON_LEAF))
            *leaf = '\0';
        parent->paths[i] = mem_printf(ROOT "/%s/%s", hierarchy, group);
        if (fs_make_dirs(parent->paths[i], 0755, err) < 0)
            return -1;
    }
    return parent->unified ? delegate(parent->paths[0], !wanted, err) : 0;
}

void cgroup_parent_fini(struct cgroup_parent *parent)
{
    for (size_t i = 0; i < CGROUP_CONTROLLERS; i++)
        free(take_ptr(parent->paths[i]));
}

/* The number after `key` in one of a group's files, or 0. */
static uint64_t read_figure(const char *group, const char *file, const char *key)
{
    auto_buf struct buf text = {0};
    const char *at;

    fs_read(fs_path("%s/%s", group, file), 64 * KiB, &text, &(struct error){0});
    at = strstr(buf_text(&text), key);
    return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

static struct cgroup_memory read_memory(const char *group, bool v2)
{
    uint64_t used = read_figure(group, v2 ? "memory.current" : "memory.usage_in_bytes", "");
    uint64_t cached =
        read_figure(group, "memory.stat", v2 ? "\nactive_file " : "total_active_file ") +
        read_figure(group, "memory.stat", v2 ? "inactive_file " : "total_inactive_file ");

    return (struct cgroup_memory){used - MIN(used, cached), cached};
}

void cgroup_parent_bound_memory(const struct cgroup_parent *parent, uint64_t *total_mib,
                                uint64_t *free_mib)
{
    auto_free char *group = mem_strdup(parent->paths[CGROUP_MEMORY]);
    bool v2 = parent->unified;

    for (; text_starts(group, ROOT); *strrchr(group, '/') = '\0') {
        uint64_t limit = read_figure(group, v2 ? "memory.max" : "memory.limit_in_bytes", "");
        uint64_t used;

        if (limit == 0 || limit > INT64_MAX / 2)
            continue;
        used = read_memory(group, v2).held_bytes;
        *total_mib = MIN(*total_mib, limit / MiB);
        *free_mib = MIN(*free_mib, (limit - MIN(limit, used)) / MiB);
    }
}

static int set_limits(const struct cgroup_parent *parent, const char *name,
                      const struct cgroup_limits *limits, struct error *err)
{
    uint64_t memory = limits->memory_mib * MiB;
    const struct {
        enum cgroup_controller controller;
        const char *v1, *v2;
        uint64_t value;
        bool optional;
    } settings[] = {
        {CGROUP_MEMORY, "memory.limit_in_bytes", "memory.max", memory},
        /* Swap is no way around the limit. Without swap accounting these files are missing. */
        {CGROUP_MEMORY, "memory.memsw.limit_in_bytes", "memory.swap.max",
         parent->unified ? 0 : memory, true},
        {CGROUP_CPU, "cpu.cfs_quota_us", "cpu.max", CPU_PERIOD_US / 100ULL * limits->cpu_percent},
        {CGROUP_PIDS, "pids.max", "pids.max", limits->pids},
    };

    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        const char *path = fs_path("%s/%s/%s", parent->paths[settings[i].controller], name,
                                   parent->unified ? settings[i].v2 : settings[i].v1);

        if (fs_tell(path, log_number(settings[i].value), err) == 0)
            continue;
        /* v1 refuses a CPU quota above the parent's, which then binds us anyway. */
        if (settings[i].controller == CGROUP_CPU && !parent->unified && err->errnum == EINVAL)
            continue;
        if (!settings[i].optional || err->errnum != ENOENT)
            return -1;
    }
    return 0;
}

int cgroup_create(const struct cgroup_parent *parent, const char *folder, const char *id,
                  const struct cgroup_limits *limits, struct error *err)
{
    auto_free char *name = mem_printf("hutch-%s", id);

    if (mkdir(fs_path("%s/" LINKS, folder), 0700) < 0)
        return error_sys(err, "cannot make %s/" LINKS, folder);
    for (size_t i = 0; i < (parent->unified ? 1 : CGROUP_CONTROLLERS); i++) {
        const char *group = fs_path("%s/%s", parent->paths[i], name);

        /* Two controllers may share a hierarchy. */
        if (symlink(group, fs_path("%s/" LINKS "/%zu", folder, i)) < 0 ||
            (mkdir(group, 0755) < 0 && errno != EEXIST))
            return error_sys(err, "cannot make the cgroup %s", group);
    }
    return set_limits(parent, name, limits, err);
}

bool cgroup_exists(const char *folder)
{
    return access(fs_path("%s/" LINKS "/0", folder), F_OK) == 0;
}

static int join_one(void *links, const char *name, struct error *err)
{
    /* Moving one thread, which v1 allows, spares a wait for the kernel's RCU grace period. */
    if (fs_tell(fs_path("%s/%s/tasks", (char *)links, name), "0", err) == 0)
        return 0;
    return fs_tell(fs_path("%s/%s/cgroup.procs", (char *)links, name), "0", err);
}

int cgroup_join(const char *folder, struct error *err)
{
    char *links = (char *)fs_path("%s/" LINKS, folder);

    /* With the first link there, the listing below cannot be empty. */
    if (!cgroup_exists(folder))
        return error_sys(err, "cannot find the cgroup of %s", folder);
    return fs_each(links, join_one, links, err);
}

pid_t cgroup_fork(const char *folder, bool *joined)
{
    auto_close int group = open(fs_path("%s/" LINKS "/0", folder), O_PATH | O_CLOEXEC);
    struct clone_args args = {
        .flags = CLONE_INTO_CGROUP,
        .exit_signal = SIGCHLD,
        .cgroup = (uint64_t)group,
    };
    pid_t pid = (pid_t)syscall(SYS_clone3, &args, sizeof args);

    *joined = pid >= 0;
    return *joined ? pid : fork();
}

/* By the flags in its `stat`, which come seventh after a name that may hold anything. */
static bool is_kernel_thread(pid_t pid)
{
    auto_buf struct buf stat = {0};
    const char *field;

    fs_read(fs_path("/proc/%d/stat", pid), 4 * KiB, &stat, &(struct error){0});
    field = strrchr(buf_text(&stat), ')');
    for (int i = 0; field && i < 7; i++)
        field = strchr(field + 1, ' ');
    return field && strtoul(field, NULL, 10) & PF_KTHREAD;
}

/* Which members are meant: those that run as `uid`, or those that do not. */
struct choice {
    uid_t uid;
    bool matching;
};

static const struct choice anyone = {(uid_t)-1, false};

static bool is_chosen(pid_t pid, struct choice choice)
{
    bool matches = read_figure(fs_path("/proc/%d", pid), "status", "\nUid:") == choice.uid;

    /* On older kernels, KVM puts a kernel thread of its own in the VMM's group. */
    return matches == choice.matching && !is_kernel_thread(pid);
}

static pid_t first_member(const char *group, struct choice choice)
{
    auto_buf struct buf members = {0};

    fs_read(fs_path("%s/cgroup.procs", group), 64 * KiB, &members, &(struct error){0});
    for (char *rest = buf_text(&members), *line; (line = strsep(&rest, "\n"));) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);

        if (pid > 0 && is_chosen(pid, choice))
            return pid;
    }
    return 0;
}

/* Looks twice, so that a process number that was reused in between is not mistaken for ours. */
static int open_member(const char *group, struct choice choice, pid_t *pid)
{
    auto_close int pidfd = (*pid = first_member(group, choice)) > 0 ? pidfd_open(*pid, 0) : -1;

    return pidfd >= 0 && first_member(group, choice) == *pid ? take_fd(&pidfd) : -1;
}

/* Returns whether there was one. */
static bool kill_member(const char *group, struct choice choice)
{
    pid_t pid;
    auto_close int pidfd = open_member(group, choice, &pid);

    if (pidfd >= 0)
        pidfd_send_signal(pidfd, SIGKILL, NULL, 0);
    return pid > 0;
}

int cgroup_open_member(const char *folder, uid_t uid, pid_t *pid, struct error *err)
{
    int pidfd = open_member(fs_path("%s/" LINKS "/0", folder), (struct choice){uid, true}, pid);

    return pidfd >= 0 ? pidfd : error_set(err, HUTCH_ERR_NOT_FOUND, "its process is gone");
}

int cgroup_kill_others(const char *folder, uid_t uid, struct error *err)
{
    const char *group = fs_path("%s/" LINKS "/0", folder);

    for (int tries = 1; kill_member(group, (struct choice){uid, false}); tries++) {
        if (tries == REMOVE_TRIES)
            return error_set(err, HUTCH_ERR_TIMEOUT, "a process in %s has outlived SIGKILL", group);
        usleep(REMOVE_PAUSE_US);
    }
    return 0;
}

uint64_t cgroup_count_oom_kills(const char *folder)
{
    const char *group = fs_path("%s/" LINKS "/%d", folder, CGROUP_MEMORY);

    return read_figure(group, "memory.events", "\noom_kill ")
               ?: read_figure(group, "memory.oom_control", "\noom_kill ");
}

uint64_t cgroup_cpu_us(const char *folder)
{
    const char *v1 = fs_path("%s/" LINKS "/%d", folder, CGROUP_CPUACCT);
    const char *v2 = fs_path("%s/" LINKS "/0", folder);

    return read_figure(v1, "cpuacct.usage", "") / 1000
               ?: read_figure(v2, "cpu.stat", "usage_usec ");
}

struct cgroup_memory cgroup_memory(const char *folder)
{
    const char *group = fs_path("%s/" LINKS "/%d", folder, CGROUP_MEMORY);

    return read_memory(group, access(fs_path("%s/memory.current", group), F_OK) == 0);
}

static int remove_one(void *links, const char *name, struct error *err)
{
    auto_free char *group = realpath(fs_path("%s/%s", (char *)links, name), NULL);

    for (int tries = 1; group && rmdir(group) < 0 && errno != ENOENT; tries++) {
        if (errno != EBUSY || tries == REMOVE_TRIES)
            return error_sys(err, "cannot remove the cgroup %s", group);
        kill_member(group, anyone);
        usleep(REMOVE_PAUSE_US);
    }
    return 0;
}

int cgroup_remove(const char *folder, struct error *err)
{
    char *links = (char *)fs_path("%s/" LINKS, folder);

    if (fs_each(links, remove_one, links, err) < 0)
        return -1;
    return fs_remove(links, err);
}
