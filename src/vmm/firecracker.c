/*
 * The Firecracker back end: what each command asks of its API. Paths are relative to the jail.
 *
 * Firecracker forgets which pages have changed as soon as it has written them. So it always writes
 * them to the same file, `memory` in its jail, which starts as a clone of the base and is never
 * taken away. A snapshot is a clone of that, and one that is given up loses nothing.
 */
#include "vmm/backend.h"

#include "base/arch.h"
#include "base/guest.h"
#include "base/mem.h"
#include "vmm/firecracker_api.h"
#include "vmm/firecracker_find.h"
#include "vmm/firecracker_jail.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define OVERHEAD_MIB 32
#define GUEST_CID 3 /* the host's end is a Unix socket, so all guests can have the same */
#define INTERFACE "wire"

/* Firecracker exits on a keyboard controller's reset, and none of its devices needs a bounce. */
#define KERNEL_ARGS "reboot=k swiotlb=noforce " GUEST_KERNEL_ARGS " " GUEST_LINK_VSOCK

#define request(driver, what, ...)                                                                 \
    firecracker_api_send(&(driver)->api, what, json_pack(__VA_ARGS__))

struct driver {
    struct vmm *vmm;
    struct firecracker_api api;
    bool unstarted, saving;
};

static const struct drive {
    const char *name;
    bool read_only;
} drives[] = {{"image", true}, {"disk", false}};

/* The jailer reads both programs at every start, and set-up may replace them at any time. */
static int keep_copy(const struct vmm_host *host, const char *name, char path[PATH_MAX],
                     struct error *err)
{
    const char *folder = fs_path("%s/vmm", host->state_dir), *copy = fs_path("%s/%s", folder, name);

    if (fs_make_dirs(folder, 0700, err) < 0 || fs_remove(copy, err) < 0 ||
        fs_clone(path, copy, 0755, err) < 0)
        return -1;
    fs_format_path(path, "%s", copy);
    return 0;
}

static int discover(struct vmm_host *host, struct error *err)
{
    host->overhead_mib = OVERHEAD_MIB;
    if (firecracker_find(host, err) < 0 || keep_copy(host, "firecracker", host->program, err) < 0)
        return -1;
    return keep_copy(host, "jailer", host->program_jailer, err);
}

/* An empty bucket is no limit. */
static json_t *bucket(uint64_t per_second)
{
    return json_pack("{sI si}", "size", (json_int_t)per_second, "refill_time", 1000);
}

static json_t *disk_limiter(const struct vmm_settings *settings)
{
    return json_pack("{so so}", "bandwidth", bucket(settings->disk_mib_per_s * MiB), "ops",
                     bucket(settings->disk_iops));
}

static void configure(struct driver *driver)
{
    const struct vmm *vmm = driver->vmm;

    request(driver, "PUT /machine-config", "{si si sb}", "vcpu_count", (int)vmm->size.cpus,
            "mem_size_mib", (int)vmm->size.memory_mib, "track_dirty_pages", true);
    firecracker_api_send(&driver->api, "PUT /cpu-config",
                         json_loads(arch.firecracker_cpu, 0, NULL));
    request(driver, "PUT /boot-source", "{ss ss ss+}", "kernel_image_path", "kernel", "initrd_path",
            "initramfs", "boot_args", arch.kernel_args, " " KERNEL_ARGS);
    for (const struct drive *drive = drives; drive < drives + ARRAY_SIZE(drives); drive++) {
        request(driver, fs_path("PUT /drives/%s", drive->name), "{ss ss sb sb so}", "drive_id",
                drive->name, "path_on_host", drive->name, "is_root_device", false, "is_read_only",
                drive->read_only, "rate_limiter", disk_limiter(vmm->host->settings));
    }
    request(driver, "PUT /network-interfaces/" INTERFACE, "{ss ss ss}", "iface_id", INTERFACE,
            "host_dev_name", vmm->wire.tap, "guest_mac", GUEST_MAC_TEXT);
    request(driver, "PUT /vsock", "{si ss}", "guest_cid", GUEST_CID, "uds_path",
            FIRECRACKER_LINK_SOCKET);
    driver->unstarted = true;
}

static void restore(struct driver *driver)
{
    request(driver, "PUT /snapshot/load", "{ss s{ss ss} s[{ss ss}] sb}", "snapshot_path", "state",
            "mem_backend", "backend_type", "File", "backend_path", "memory", "network_overrides",
            "iface_id", INTERFACE, "host_dev_name", driver->vmm->wire.tap, "track_dirty_pages",
            true);
    /* A snapshot brings the limits that were set when it was taken. */
    for (const struct drive *drive = drives; drive < drives + ARRAY_SIZE(drives); drive++) {
        request(driver, fs_path("PATCH /drives/%s", drive->name), "{ss so}", "drive_id",
                drive->name, "rate_limiter", disk_limiter(driver->vmm->host->settings));
    }
}

static void command(struct vmm *vmm, enum vmm_command command)
{
    struct driver *driver = vmm->driver;

    switch (command) {
    case VMM_LOAD:
        (vmm_restores(vmm) ? restore : configure)(driver);
        break;
    case VMM_RESUME:
        if (driver->unstarted)
            request(driver, "PUT /actions", "{ss}", "action_type", "InstanceStart");
        else
            request(driver, "PATCH /vm", "{ss}", "state", "Resumed");
        driver->unstarted = false;
        break;
    case VMM_PAUSE:
        request(driver, "PATCH /vm", "{ss}", "state", "Paused");
        break;
    case VMM_SAVE:
        /* A full snapshot writes even the memory that the guest has never used. */
        request(driver, "PUT /snapshot/create", "{ss ss ss}", "snapshot_type",
                vmm->lost_track ? "Full" : "Diff", "snapshot_path", "state", "mem_file_path",
                "memory");
        driver->saving = true;
        break;
    }
}

static int furnish_memory(struct vmm *vmm, struct error *err)
{
    const char *draft = vmm_path(vmm, "memory"), *memory = vmm_jail_path(vmm, "memory");

    if (faccessat(AT_FDCWD, memory, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    unlink(draft);
    if (fs_clone(vmm_path(vmm, "base"), draft, 0600, err) == 0 && fs_sync(draft, err) == 0) {
        if (chown(draft, vmm->uid, vmm->uid) == 0 && rename(draft, memory) == 0)
            return 0;
        (void)error_sys(err, "cannot make %s", memory);
    }
    unlink(draft);
    return -1;
}

/* Firecracker syncs both files while the guest stands still. Leave it little to do. */
static int save_begin(struct vmm *vmm, const char *folder, struct error *err)
{
    return furnish_memory(vmm, err) ?: fs_sync(vmm_disk_path(vmm), err);
}

static int save_end(struct vmm *vmm, const char *folder, struct error *err)
{
    return fs_clone_within(vmm_jail_path(vmm, "memory"), fs_path("%s/memory", folder), 0444,
                           vmm->size.memory_mib * MiB, err);
}

/*
 * When a write fails, Firecracker keeps its list of changed pages. By the time of the sync it has
 * dropped the list, and of any other failure we cannot tell.
 */
static void on_saved(struct vmm *vmm, const struct error *err)
{
    if (!err)
        vmm->lost_track = false;
    else if (err->code != HUTCH_ERR_NO_SPACE || strstr(err->message, "sync_all"))
        vmm->lost_track = true;
}

static struct vmm *vmm_of(struct firecracker_api *api)
{
    return container_of(api, struct driver, api)->vmm;
}

static int dial_api(struct firecracker_api *api)
{
    return firecracker_jail_dial(vmm_of(api), FIRECRACKER_API_SOCKET);
}

static void on_idle(struct firecracker_api *api, const struct error *err)
{
    struct driver *driver = container_of(api, struct driver, api);

    if (driver->saving)
        on_saved(driver->vmm, err);
    driver->saving = false;
    vmm_answer(driver->vmm, err);
}

static void on_fault(struct firecracker_api *api, const struct error *err)
{
    vmm_fail(vmm_of(api), err);
}

static void attach(struct vmm *vmm)
{
    struct driver *driver = vmm->driver = mem_new(struct driver);

    driver->vmm = vmm;
    driver->api =
        (struct firecracker_api){.dial = dial_api, .on_idle = on_idle, .on_fault = on_fault};
    firecracker_api_init(&driver->api, vmm->host->loop);
}

static void detach(struct vmm *vmm)
{
    auto_free struct driver *driver = vmm->driver;

    firecracker_api_fini(&driver->api);
}

/*
 * Firecracker needs the line in one piece. It then hangs up, and the link dials again; or it says
 * "OK", which the link passes over, like all else before the agent's welcome.
 */
static int dial(struct vmm *vmm)
{
    auto_close int fd = firecracker_jail_dial(vmm, FIRECRACKER_LINK_SOCKET);
    auto_buf struct buf line = {0};

    buf_printf(&line, "CONNECT %d\n", GUEST_VSOCK_PORT);
    return fd < 0 || buf_write(&line, fd) < 0 || line.size > 0 ? -1 : take_fd(&fd);
}

const struct vmm_backend firecracker_backend = {
    .name = "firecracker",
    .discover = discover,
    .spawn = firecracker_jail_spawn,
    .seal = firecracker_jail_seal,
    .open_network = firecracker_jail_open_network,
    .save_begin = save_begin,
    .save_end = save_end,
    .attach = attach,
    .detach = detach,
    .command = command,
    .dial = dial,
};
