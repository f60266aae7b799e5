#include "vmm/backend.h"

#include "base/mem.h"
#include "base/spawn.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#define KILL_TIMEOUT_MS 30000
#define THREADS_SPARE 80     /* beside one for each CPU; most are for disk I/O */
#define CPU_SPARE_PERCENT 25 /* for the devices */
#define GATE_MIB 64          /* hardly any gate uses it, so it is no part of the footprint */
#define QUOTE_MAX 200
#define FULL_DISK_BYTES MiB

static void on_exited(struct ev_loop *loop, ev_io *watcher, int events);

static void init(struct vmm *vmm, struct vmm_host *host, const char *id)
{
    *vmm = (struct vmm){.host = host, .backend = host->backend, .pidfd = -1};
    snprintf(vmm->id, sizeof vmm->id, "%s", id);
    vmm->folder = mem_printf("%s/%s", host->folder, id);
    tail_init(&vmm->console, VMM_CONSOLE_MAX);
    tail_init(&vmm->errors, VMM_ERRORS_MAX);
    ev_init(&vmm->exited, on_exited);
}

void vmm_init(struct vmm *vmm, struct vmm_host *host)
{
    char id[ID_SIZE];

    random_id(id);
    init(vmm, host, id);
    vmm->uid = uids_take(&host->uids);
}

void vmm_fini(struct vmm *vmm)
{
    if (vmm->uid && vmm->pidfd < 0)
        uids_release(&vmm->host->uids, vmm->uid);
    fd_close(&vmm->pidfd);
    tail_fini(&vmm->console);
    tail_fini(&vmm->errors);
    free(vmm->folder);
}

static int open_logs(struct vmm *vmm, struct error *err)
{
    if (tail_open(&vmm->console, vmm_path(vmm, "console"), vmm->uid, err) < 0)
        return -1;
    return tail_open(&vmm->errors, vmm_path(vmm, "errors"), vmm->uid, err);
}

int vmm_adopt(struct vmm *vmm, struct vmm_host *host, const char *id, const char *backend,
              struct error *err)
{
    struct stat console;

    init(vmm, host, id);
    vmm->backend = vmm_backend_find(backend);
    if (!vmm->backend)
        return error_set(err, HUTCH_ERR_INVALID_STATE, "the back end '%s' is not known", backend);
    /* Not from a file in the jail, whose names the VMM may once have controlled. */
    if (lstat(vmm_path(vmm, "console"), &console) < 0)
        return error_sys(err, "its folder is gone");
    vmm->uid = console.st_uid;
    uids_retake(&host->uids, vmm->uid);
    if (open_logs(vmm, err) < 0)
        return -1;
    vmm->pidfd = cgroup_open_member(vmm->folder, vmm->uid, &vmm->pid, err);
    if (vmm->pidfd < 0)
        return -1;
    vmm->lost_track = access(vmm_path(vmm, VMM_SAVING_MARK), F_OK) == 0;
    vmm->gate_oom_kills = cgroup_count_oom_kills(vmm->folder);
    /* A gate that has stayed on would keep its connections, and answer to no policy. */
    return cgroup_kill_others(vmm->folder, vmm->uid, err);
}

int vmm_open_network(struct vmm *vmm, struct error *err)
{
    auto_close int network = vmm->backend->open_network(vmm, err);
    struct stat theirs, ours;

    if (network < 0)
        return -1;
    if (fstat(network, &theirs) < 0 || stat("/proc/thread-self/ns/net", &ours) < 0)
        return error_sys(err, "cannot tell one network namespace from another");
    if (theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino)
        return error_set(err, HUTCH_ERR_INVALID_STATE, "its TAP is in the daemon's own network");
    return take_fd(&network);
}

int vmm_sweep(struct vmm_host *host, const char *id, struct error *err)
{
    struct vmm leftover = {.folder = (char *)fs_path("%s/%s", host->folder, id)};

    return vmm_remove_jail(&leftover, err);
}

uint64_t vmm_footprint_mib(const struct vmm_host *host, struct vmm_size size)
{
    /* The host's page tables for the guest's memory grow with it. */
    return size.memory_mib + size.memory_mib / 128 + host->overhead_mib;
}

int vmm_furnish_file(struct vmm *vmm, const char *name, struct error *err)
{
    const char *path = vmm_jail_path(vmm, name);

    if ((mknod(path, S_IFREG | 0600, 0) < 0 && errno != EEXIST) ||
        lchown(path, vmm->uid, vmm->uid) < 0)
        return error_sys(err, "cannot make %s", path);
    return 0;
}

int vmm_furnish_kvm(struct vmm *vmm, struct error *err)
{
    const char *folder = vmm_jail_path(vmm, "dev"), *node = vmm_jail_path(vmm, "dev/kvm");
    struct stat kvm;

    if (stat("/dev/kvm", &kvm) < 0 || mkdir(folder, 0700) < 0 || chmod(folder, 0755) < 0 ||
        mknod(node, S_IFCHR | 0600, kvm.st_rdev) < 0 || chown(node, vmm->uid, vmm->uid) < 0)
        return error_sys(err, "cannot put /dev/kvm in the jail");
    return 0;
}

/* A guest that boots begins with zeros. */
static int make_base(struct vmm *vmm, struct error *err)
{
    const char *base = vmm_path(vmm, "base");

    if (vmm_restores(vmm))
        return fs_share(fs_path("%s/memory", vmm->snapshot), base, err);
    if (mknod(base, S_IFREG | 0444, 0) < 0 ||
        truncate(base, (off_t)(vmm->size.memory_mib * MiB)) < 0)
        return error_sys(err, "cannot make %s", base);
    return 0;
}

int vmm_make_jail(struct vmm *vmm, struct error *err)
{
    const char *root = vmm_path(vmm, "root");

    if (mkdir(vmm->folder, 0700) < 0 || mkdir(root, 0700) < 0 || chmod(root, 0755) < 0)
        return error_sys(err, "cannot make %s", root);
    if (fs_share(vmm->image, vmm_path(vmm, "image"), err) < 0 ||
        fs_share(vmm_path(vmm, "image"), vmm_jail_path(vmm, "image"), err) < 0 ||
        make_base(vmm, err) < 0)
        return -1;
    if (vmm->snapshot &&
        fs_clone(fs_path("%s/disk", vmm->snapshot), vmm_disk_path(vmm), 0600, err) < 0)
        return -1;
    if (vmm_restores(vmm))
        return 0;
    if (fs_share(vmm->host->kernel, vmm_jail_path(vmm, "kernel"), err) < 0)
        return -1;
    return fs_share(vmm->host->initramfs, vmm_jail_path(vmm, "initramfs"), err);
}

int vmm_remove_jail(struct vmm *vmm, struct error *err)
{
    /* While a group resists, the folder stays as the record of it. */
    return vmm_unlimit(vmm, err) < 0 ? -1 : fs_remove(vmm->folder, err);
}

int vmm_limit(struct vmm *vmm, struct error *err)
{
    struct cgroup_limits limits = {
        .memory_mib = vmm_footprint_mib(vmm->host, vmm->size) + GATE_MIB,
        .cpu_percent = vmm->size.cpus * 100 + CPU_SPARE_PERCENT,
        .pids = vmm->size.cpus + THREADS_SPARE,
    };

    return cgroup_create(&vmm->host->cgroups, vmm->folder, vmm->id, &limits, err);
}

int vmm_unlimit(struct vmm *vmm, struct error *err)
{
    return cgroup_remove(vmm->folder, err);
}

/* An open file of the VMM's own: one shared with it, it could make blocking. */
static int open_for_vmm(struct vmm *vmm, const char *pipe)
{
    return open(vmm_path(vmm, pipe), O_RDWR | O_NONBLOCK | O_CLOEXEC);
}

int vmm_spawn(struct vmm *vmm, struct error *err)
{
    auto_close int console = -1, errors = -1;

    if (lchown(vmm_disk_path(vmm), vmm->uid, vmm->uid) < 0)
        return error_sys(err, "cannot hand over the disk");
    if (open_logs(vmm, err) < 0)
        return -1;
    if ((console = open_for_vmm(vmm, "console")) < 0 || (errors = open_for_vmm(vmm, "errors")) < 0)
        return error_sys(err, "cannot open the VMM's logs");
    vmm->pidfd = vmm->backend->spawn(vmm, console, errors, err);
    return vmm->pidfd < 0 ? -1 : 0;
}

int vmm_kill(struct vmm *vmm, struct error *err)
{
    if (vmm->pidfd < 0)
        return 0;
    pidfd_send_signal(vmm->pidfd, SIGKILL, NULL, 0);
    if (poll(&(struct pollfd){vmm->pidfd, POLLIN}, 1, KILL_TIMEOUT_MS) != 1)
        return error_set(err, HUTCH_ERR_TIMEOUT, "the VMM has outlived SIGKILL");
    spawn_reap(vmm->pidfd);
    fd_close(&vmm->pidfd);
    return 0;
}

int vmm_seal(struct vmm *vmm, struct error *err)
{
    return vmm->backend->seal(vmm, err);
}

void vmm_fail(struct vmm *vmm, const struct error *err)
{
    if (vmm->failed)
        return;
    vmm->failed = true;
    vmm->on_failure(vmm, err);
}

/* The group has one count for both its members. */
static bool has_unexplained_oom_kill(const struct vmm *vmm)
{
    return cgroup_count_oom_kills(vmm->folder) > vmm->gate_oom_kills;
}

bool vmm_gate_ran_out_of_memory(struct vmm *vmm)
{
    if (!has_unexplained_oom_kill(vmm))
        return false;
    vmm->gate_oom_kills++;
    return true;
}

static int explain_exit(struct vmm *vmm, struct error *err)
{
    const enum hutch_code code = HUTCH_ERR_SANDBOX_FAILED;
    siginfo_t end = {0};
    char line[QUOTE_MAX];

    /* This fails for a VMM that we adopted, since it is not our child. */
    waitid(P_PIDFD, (id_t)vmm->pidfd, &end, WEXITED | WNOHANG | WNOWAIT);
    tail_drain(&vmm->console);
    tail_drain(&vmm->errors);

    if ((!end.si_pid || (end.si_code == CLD_KILLED && end.si_status == SIGKILL)) &&
        has_unexplained_oom_kill(vmm))
        return error_set(err, code, "the VMM was killed: it, or the host, ran out of memory");
    if (end.si_pid && end.si_code != CLD_EXITED)
        return error_set(err, code, "the VMM was killed by signal %d (SIG%s)", end.si_status,
                         sigabbrev_np(end.si_status) ?: "RT");
    if (end.si_pid && end.si_status != 0)
        return error_set(err, code, "the VMM exited with status %d: %s", end.si_status,
                         tail_find(&vmm->errors, "", line, sizeof line) ? line : "no message");
    if (tail_find(&vmm->errors, "terminating on signal", line, sizeof line))
        return error_set(err, code, "the VMM was told to stop: %s", line);
    vmm->panicked = tail_find(&vmm->console, "Kernel panic - ", line, sizeof line);
    if (vmm->panicked)
        return error_set(err, code, "the guest's kernel panicked: %s", line);
    return error_set(err, code, "the guest rebooted or powered off%s",
                     end.si_pid ? "" : ", or its VMM was killed");
}

static void on_exited(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct vmm *vmm = container_of(watcher, struct vmm, exited);
    struct error err;

    ev_io_stop(loop, watcher);
    explain_exit(vmm, &err);
    vmm_fail(vmm, &err);
}

void vmm_watch(struct vmm *vmm)
{
    struct ev_loop *loop = vmm->host->loop;

    ev_io_set(&vmm->exited, vmm->pidfd, EV_READ);
    ev_io_start(loop, &vmm->exited);
    tail_start(&vmm->console, loop);
    tail_start(&vmm->errors, loop);
    vmm->backend->attach(vmm);
}

void vmm_unwatch(struct vmm *vmm)
{
    struct ev_loop *loop = vmm->host->loop;

    ev_io_stop(loop, &vmm->exited);
    tail_stop(&vmm->console, loop);
    tail_stop(&vmm->errors, loop);
    if (vmm->driver)
        vmm->backend->detach(vmm);
    vmm->driver = NULL;
    vmm->commanded = false;
}

static void issue(struct vmm *vmm)
{
    vmm->commanded = true;
    vmm->backend->command(vmm, vmm->command);
}

void vmm_command(struct vmm *vmm, enum vmm_command command, struct op *op)
{
    vmm->waiter = op;
    vmm->command = command;
    vmm->held_back = vmm->commanded;
    if (!vmm->held_back)
        issue(vmm);
}

void vmm_forget_command(struct vmm *vmm)
{
    vmm->waiter = NULL;
    vmm->held_back = false;
}

/* QEMU does not say why it could not write. */
static bool is_disk_full(const struct vmm *vmm)
{
    struct statvfs disk;

    return statvfs(vmm->folder, &disk) == 0 && disk.f_bavail * disk.f_frsize < FULL_DISK_BYTES;
}

static void refuse_save(struct vmm *vmm, const struct error *refusal)
{
    bool full = refusal->code == HUTCH_ERR_NO_SPACE || is_disk_full(vmm);
    struct error err;

    (void)error_set(&err, full ? HUTCH_ERR_NO_SPACE : HUTCH_ERR_INTERNAL,
                    "cannot save the guest%s: %s",
                    full ? ", since the state folder's disk is full" : "", refusal->message);
    op_done(take_ptr(vmm->waiter), &err);
}

void vmm_answer(struct vmm *vmm, const struct error *err)
{
    vmm->commanded = false;
    if (vmm->held_back) {
        vmm->held_back = false;
        issue(vmm);
    } else if (vmm->waiter && err && vmm->command == VMM_SAVE) {
        refuse_save(vmm, err);
    } else if (vmm->waiter) {
        op_done(take_ptr(vmm->waiter), err);
    }
}

int vmm_dial(struct vmm *vmm)
{
    return vmm->backend->dial(vmm);
}
