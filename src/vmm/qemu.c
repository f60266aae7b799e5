/* The QEMU back end: the `microvm` machine, on KVM or emulated, under hutch-jail. */
#include "vmm/backend.h"

#include "base/arch.h"
#include "base/mem.h"
#include "base/sock.h"
#include "base/spawn.h"
#include "base/text.h"
#include "vmm/jail.h"
#include "vmm/pages.h"
#include "vmm/qemu_args.h"
#include "vmm/qemu_filter.h"
#include "vmm/qmp.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#define OVERHEAD_MIB 64
#define TRANSLATOR_MIB 96 /* the translation cache, and the tables that go with it */
#define VERSION_TIMEOUT_MS 60000

struct driver {
    struct vmm *vmm;
    struct qmp monitor;
    bool paused;
};

/* Where the dynamic linker looks. On the host, too, they are links into /usr. */
static const char *const library_links[] = {"lib", "lib64"};

static int discover(struct vmm_host *host, struct error *err)
{
    auto_buf struct buf banner = {0};
    char found[PATH_MAX];
    const char *version;

    if (spawn_find(host->settings->qemu ?: arch.qemu, found, err) < 0)
        return -1;
    if (!realpath(found, host->program) || !text_starts(host->program, "/" JAIL_SYSTEM "/"))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "%s is outside /usr, and a jail can see nothing else", found);
    if (spawn_run(&(struct spawn){.argv = (const char *[]){host->program, "--version", NULL}},
                  VERSION_TIMEOUT_MS, &banner, err) < 0)
        return -1;

    version = strstr(buf_text(&banner), "version ");
    if (!version || sscanf(version, "version %127[ -~]", host->version) != 1)
        return error_set(err, HUTCH_ERR_INTERNAL, "%s does not tell its version", host->program);
    host->overhead_mib =
        OVERHEAD_MIB + (host->isolation == HUTCH_ISOLATION_EMULATED ? TRANSLATOR_MIB : 0);
    return 0;
}

static int furnish(struct vmm *vmm, struct error *err)
{
    if (mkdir(vmm_jail_path(vmm, JAIL_SYSTEM), 0755) < 0 ||
        link(vmm_path(vmm, "console"), vmm_jail_path(vmm, "console")) < 0)
        return error_sys(err, "cannot furnish the jail");
    for (size_t i = 0; i < ARRAY_SIZE(library_links); i++) {
        const char *name = library_links[i];

        if (symlink(fs_path(JAIL_SYSTEM "/%s", name), vmm_jail_path(vmm, name)) < 0)
            return error_sys(err, "cannot furnish the jail");
    }
    if (vmm->host->isolation == HUTCH_ISOLATION_HARDWARE && vmm_furnish_kvm(vmm, err) < 0)
        return -1;
    return vmm_restores(vmm) ? 0 : vmm_furnish_file(vmm, "state", err);
}

static int open_to_read(const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? error_sys(err, "cannot open %s", path) : fd;
}

static int spawn(struct vmm *vmm, int console, int errors, struct error *err)
{
    auto_close int memory = -1, state = -1, filter = -1, monitor = -1, agent = -1, tap = -1;
    auto_with(qemu_args_fini) struct qemu_args args = {0};
    const char *incoming = vmm_restores(vmm) ? fs_path("%s/state", vmm->snapshot) : "/dev/null";

    /* The sockets are ours to make, so they can be dialled at once and QEMU needs no socket(). */
    if (furnish(vmm, err) < 0 || (memory = open_to_read(vmm_path(vmm, "base"), err)) < 0 ||
        (state = open_to_read(incoming, err)) < 0 || (filter = qemu_filter_open(err)) < 0 ||
        (monitor = sock_listen(vmm_path(vmm, "monitor.sock"), 0600, err)) < 0 ||
        (agent = sock_listen(vmm_path(vmm, "link.sock"), 0600, err)) < 0 ||
        (tap = vmm->wire.open_tap(vmm, err)) < 0)
        return -1;

    qemu_args_add(&args, "%s", vmm->host->jailer);
    qemu_args_add(&args, "%s", vmm->folder);
    qemu_args_add(&args, "%u", vmm->uid);
    qemu_args_add(&args, "%" PRIu64, vmm_file_size_max(vmm));
    qemu_args_describe(&args, vmm->host, vmm->size, !vmm_restores(vmm));

    return spawn_start(
        &(struct spawn){
            .argv = args.items,
            .env = (const char *[]){NULL},
            .fds = (int[]){[QEMU_MEMORY_FD] = memory,
                           [STDOUT_FILENO] = console,
                           [STDERR_FILENO] = errors,
                           [JAIL_FILTER_FD] = filter,
                           [QEMU_MONITOR_FD] = monitor,
                           [QEMU_LINK_FD] = agent,
                           [QEMU_STATE_FD] = state,
                           [QEMU_TAP_FD] = tap},
            .fd_count = QEMU_FD_COUNT,
            .detached = true,
        },
        err);
}

static int seal(struct vmm *vmm, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(library_links); i++)
        unlink(vmm_jail_path(vmm, library_links[i]));
    if (rmdir(vmm_jail_path(vmm, JAIL_SYSTEM)) < 0)
        return error_sys(err, "cannot take /usr out of the jail");
    return 0;
}

/* QEMU's own namespace is empty. Only its descriptor of the TAP leads to the slots'. */
static int open_network(struct vmm *vmm, struct error *err)
{
    auto_close int tap = pidfd_getfd(vmm->pidfd, QEMU_TAP_FD, 0);
    int network = tap < 0 ? -1 : ioctl(tap, TUNGETDEVNETNS);

    return network < 0 ? error_sys(err, "cannot follow QEMU's TAP to its namespace") : network;
}

static int save_begin(struct vmm *vmm, const char *folder, struct error *err)
{
    return fs_clone(vmm_path(vmm, "base"), fs_path("%s/memory", folder), 0444, err);
}

/* The kernel knows which pages QEMU has changed, so no failure of ours or QEMU's can lose one. */
static int save_stopped(struct vmm *vmm, const char *folder, struct error *err)
{
    auto_close int pidfd = cgroup_open_member(vmm->folder, vmm->uid, &vmm->pid, err);

    if (pidfd < 0 ||
        pages_copy_changed(vmm->pid, vmm_path(vmm, "base"), fs_path("%s/memory", folder), err) < 0)
        return error_wrap(err, "cannot save the guest's memory");
    /* If it is still there, the number was its own throughout. */
    if (poll(&(struct pollfd){pidfd, POLLIN}, 1, 0) != 0)
        return error_set(err, HUTCH_ERR_SANDBOX_FAILED, "QEMU ended while it was being saved");
    return 0;
}

static struct driver *driver_of(struct qmp *monitor)
{
    return container_of(monitor, struct driver, monitor);
}

static void on_idle(struct qmp *monitor, const struct error *err)
{
    vmm_answer(driver_of(monitor)->vmm, err);
}

static void on_fault(struct qmp *monitor, const struct error *err)
{
    vmm_fail(driver_of(monitor)->vmm, err);
}

/* When KVM gives up on a guest, QEMU says why, pauses it, and lives on. */
static void on_event(struct qmp *monitor, const char *name)
{
    struct driver *driver = driver_of(monitor);
    struct tail *errors = &driver->vmm->errors;
    char reason[200];
    struct error err;

    if (!text_equal(name, "STOP") || driver->paused)
        return;
    tail_drain(errors);
    (void)error_set(&err, HUTCH_ERR_SANDBOX_FAILED, "QEMU stopped the guest: %s",
                    tail_find(errors, "KVM", reason, sizeof reason) ? reason : "it gave no reason");
    vmm_fail(driver->vmm, &err);
}

static int dial_socket(struct vmm *vmm, const char *name)
{
    return sock_connect(vmm_path(vmm, name), &(struct error){0});
}

static void attach(struct vmm *vmm)
{
    struct driver *driver = vmm->driver = mem_new(struct driver);

    driver->vmm = vmm;
    driver->monitor = (struct qmp){.on_idle = on_idle, .on_event = on_event, .on_fault = on_fault};
    /* If nothing listens, QEMU has already exited, and that has the better explanation. */
    qmp_init(&driver->monitor, vmm->host->loop, dial_socket(vmm, "monitor.sock"));
}

static void detach(struct vmm *vmm)
{
    auto_free struct driver *driver = vmm->driver;

    qmp_fini(&driver->monitor);
}

static void command(struct vmm *vmm, enum vmm_command command)
{
    struct driver *driver = vmm->driver;

    switch (command) {
    case VMM_LOAD:
        /* The monitor answers once QEMU has started, and a `cont` waits for the state to load. */
        if (driver->monitor.unanswered == 0)
            vmm_answer(vmm, NULL);
        break;
    case VMM_RESUME:
        driver->paused = false;
        qmp_send(&driver->monitor, "cont", NULL);
        break;
    case VMM_PAUSE:
        driver->paused = true;
        qmp_send(&driver->monitor, "stop", NULL);
        break;
    case VMM_SAVE:
        /* Despite its name this needs no Xen. It saves all but the memory. */
        qmp_send(&driver->monitor, "xen-save-devices-state",
                 "{\"filename\":\"state\",\"live\":false}");
        break;
    }
}

static int dial(struct vmm *vmm)
{
    return dial_socket(vmm, "link.sock");
}

const struct vmm_backend qemu_backend = {
    .name = "qemu",
    .emulates = true,
    .discover = discover,
    .spawn = spawn,
    .seal = seal,
    .open_network = open_network,
    .save_begin = save_begin,
    .save_stopped = save_stopped,
    .attach = attach,
    .detach = detach,
    .command = command,
    .dial = dial,
};
