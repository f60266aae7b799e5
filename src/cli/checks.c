#include "cli/checks.h"

#include "base/arch.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/paths.h"
#include "base/spawn.h"
#include "base/text.h"
#include "cli/advice.h"
#include "image/image.h"
#include "image/kernel.h"
#include "image/kvm.h"
#include "image/stock.h"
#include "image/volume.h"
#include "rpc/encode.h"
#include "rpc/schema.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/utsname.h>

#define CGROUP_ROOT "/sys/fs/cgroup"
#define TUN_DEVICE "/dev/net/tun"

static struct finding check_qemu(const struct patient *patient)
{
    char path[PATH_MAX];
    struct error err;

    if (spawn_find(arch.qemu, path, &err) == 0)
        return ok("%s", path);
    if (patient->info)
        return skipped("%s is not in PATH, but the daemon has its VMM", arch.qemu);
    return failed("install QEMU; './bootstrap' in hutch's sources does", "%s", err.message);
}

static struct finding check_mkfs(const struct patient *patient)
{
    char path[PATH_MAX];
    struct error err;

    if (spawn_find("mkfs.ext4", path, &err) < 0)
        return failed("install the package e2fsprogs", "%s", err.message);
    return ok("%s", path);
}

/* Something is missing from the state folder, as far as we can see. */
static struct finding not_set_up(const struct patient *patient, const char *what,
                                 const struct error *err)
{
    const char *folder = patient->state_dir;
    auto_free char *fix = mem_printf("run 'hutch setup --state-dir %s' as root", folder);

    if (err->errnum == EACCES || (access(folder, X_OK) < 0 && errno == EACCES))
        return skipped("%s is closed to this user; run as root to check it", folder);
    if (patient->info && patient->state_dir_guessed)
        return skipped("not in %s; name the daemon's folder with --state-dir", folder);
    if (err->code == HUTCH_ERR_NOT_FOUND || err->code == HUTCH_ERR_IMAGE_NOT_FOUND)
        return failed(fix, "%s has no %s", folder, what);
    return failed(fix, "%s", err->message);
}

static struct finding check_kernel(const struct patient *patient)
{
    struct kernel kernel;
    struct error err;

    if (kernel_load(patient->state_dir, &kernel, &err) < 0)
        return not_set_up(patient, "guest kernel", &err);
    return ok("%s, in %s", kernel.release, patient->state_dir);
}

static struct finding check_images(const struct patient *patient)
{
    auto_buf struct buf names = {0};
    struct error err = {0};

    for (const struct stock *stock = stock_images; stock->name; stock++) {
        struct image *image = image_find(patient->state_dir, NULL, stock->name, &err);

        if (image)
            buf_printf(&names, "%s%s", names.size ? ", " : "", image->name);
        else if (err.code != HUTCH_ERR_IMAGE_NOT_FOUND)
            return not_set_up(patient, "image", &err);
        image_free(image);
    }
    return names.size ? ok("%s", buf_text(&names)) : not_set_up(patient, "image", &err);
}

static struct finding check_reflinks(const struct patient *patient)
{
    const char *folder = patient->state_dir;
    auto_free char *mount = mem_printf("start hutchd, or run 'hutch setup --state-dir %s'", folder);
    auto_free char *make = mem_printf(
        "stop hutchd, and run 'hutch setup --state-dir %s --reflink-store SIZE'", folder);

    if (access(folder, W_OK | X_OK) < 0)
        return skipped("cannot try them in %s: %m", folder);
    if (volume_is_unmounted(folder))
        return warning(mount, "the reflink store in %s is not mounted", folder);
    if (fs_has_reflinks(folder))
        return ok("snapshots and their clones share what they have not changed");
    return warning(make,
                   "%s has none, so each snapshot copies all of a sandbox's memory and disk, and "
                   "each clone the disk; in a store, they cost only what has changed",
                   folder);
}

static bool has_word(const char *words, const char *word)
{
    auto_free char *copy = mem_strdup(words);

    for (char *rest = copy, *each; (each = strsep(&rest, " \n"));) {
        if (text_equal(each, word))
            return true;
    }
    return false;
}

static struct finding check_cgroups(const struct patient *patient)
{
    static const char *const needed[] = {"memory", "cpu", "pids"};
    auto_buf struct buf offered = {0};
    bool v2 = fs_read(CGROUP_ROOT "/cgroup.controllers", KiB, &offered, &(struct error){0}) == 0;

    for (size_t i = 0; i < ARRAY_SIZE(needed); i++) {
        if (v2 ? !has_word(buf_text(&offered), needed[i])
               : access(fs_path(CGROUP_ROOT "/%s/cgroup.procs", needed[i]), F_OK) < 0)
            return failed("enable it on the host, or delegate it to this container",
                          "the %s controller is not under " CGROUP_ROOT, needed[i]);
    }
    if (!v2)
        return warning("boot with systemd.unified_cgroup_hierarchy=1",
                       "v1, under which Firecracker's restores are slow");
    return ok("v2, with memory, cpu and pids");
}

static struct finding check_kvm(const struct patient *patient)
{
    enum kvm_verdict verdict = kvm_verdict(patient->state_dir);
    auto_close int fd = -1;

    if (patient->info && patient->info->isolation == HUTCH_ISOLATION_HARDWARE)
        return ok("the daemon has booted a guest on it");
    fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (fd < 0 && errno == EACCES)
        return skipped("/dev/kvm is closed to this user; run as root to check it");
    if (fd < 0)
        return warning("turn on virtualisation in the firmware, or nesting if this host is a VM",
                       "cannot open /dev/kvm (%m), so guests are emulated");
    if (patient->info || verdict == KVM_BROKEN)
        return warning("use a host whose KVM can boot a guest; hutchd's log has its probe's result",
                       "/dev/kvm opens, but %s",
                       patient->info ? "the daemon does not use it" : "no guest booted on it");
    if (verdict == KVM_WORKS)
        return ok("the last probe booted a guest on it");
    return ok("/dev/kvm opens; hutchd tries a real boot on it when it first starts");
}

static struct finding check_tun(const struct patient *patient)
{
    auto_close int fd = open(TUN_DEVICE, O_RDWR | O_CLOEXEC);

    if (fd >= 0)
        return ok(TUN_DEVICE " opens");
    if (errno == EACCES)
        return skipped(TUN_DEVICE " is closed to this user; run as root to check it");
    return failed("run 'modprobe tun', or give this container the device",
                  "cannot open " TUN_DEVICE " (%m), so guests can have no network device");
}

/* Appends the kernel's lists of the modules that it has built in, and of those that it can load. */
static int list_modules(struct buf *out, struct error *err)
{
    struct utsname kernel;

    if (uname(&kernel) < 0)
        return error_sys(err, "cannot tell the kernel's release");
    return fs_read(fs_path("/lib/modules/%s/modules.builtin", kernel.release), MiB, out, err)
               ?: fs_read(fs_path("/lib/modules/%s/modules.dep", kernel.release), 16 * MiB, out,
                          err);
}

static struct finding check_filtering(const struct patient *patient)
{
    static const char *const needed[] = {"nf_tables", "nft_tproxy", "nft_reject_inet",
                                         "sch_ingress", "cls_bpf"};
    auto_buf struct buf modules = {0};

    if (list_modules(&modules, &(struct error){0}) < 0)
        return skipped("this kernel has no list of modules; hutchd names any that it misses");
    for (size_t i = 0; i < ARRAY_SIZE(needed); i++) {
        if (!strstr(buf_text(&modules), fs_path("/%s.ko", needed[i])))
            return failed("install the rest of this kernel's modules, or use another kernel",
                          "the kernel has no %s, which the guests' network needs", needed[i]);
    }
    return ok("the kernel has nftables with TPROXY, and eBPF for traffic control");
}

static struct finding check_daemon(const struct patient *patient)
{
    const struct hutch_daemon_info_result *info = patient->info;
    const struct error *refusal = &patient->refusal;
    auto_free char *start =
        text_equal(patient->state_dir, DEFAULT_STATE_DIR)
            ? mem_strdup("run 'hutchd' as root")
            : mem_printf("run 'hutchd --state-dir %s' as root", patient->state_dir);

    if (info)
        return ok("hutchd %s, which sees us as %s", info->version, info->caller);
    if (refusal->code == HUTCH_ERR_UNAVAILABLE)
        return warning(start, "%s", refusal->message);
    if (refusal->code == HUTCH_ERR_PERMISSION_DENIED)
        return warning("run this again as root", "%s", refusal->message);
    return failed("read hutchd's log, and see that the socket is really its own", "%s",
                  refusal->message);
}

static struct finding check_backend(const struct patient *patient)
{
    const struct hutch_daemon_info_result *info = patient->info;

    if (!info)
        return skipped("no daemon");
    return ok("%s %s, with guest kernel %s", info->backend, info->backend_version, info->kernel);
}

static struct finding check_isolation(const struct patient *patient)
{
    if (!patient->info)
        return skipped("no daemon");
    if (patient->info->isolation == HUTCH_ISOLATION_EMULATED)
        return warning("for hostile code use KVM; 'isolation = hardware' under [vmm] in the config "
                       "requires it",
                       "emulated: emulation is no security boundary, so the jail is the wall");
    return ok("%s", rpc_enum_name(&rpc_enum_isolation, patient->info->isolation));
}

static bool is_spent(const struct hutch_budget *budget)
{
    return budget->used >= budget->limit;
}

static struct finding check_capacity(const struct patient *patient)
{
    const struct hutch_capacity_result *room = patient->capacity;
    auto_free char *figures = NULL;

    if (!room)
        return skipped("no daemon");
    figures = mem_printf("%" PRIu64 " of %" PRIu64 " sandboxes; %" PRIu64
                         " MiB of memory and %" PRIu64 " MiB of disk are free",
                         room->sandboxes->used, room->sandboxes->limit, room->memory_free_mib,
                         room->disk_free_mib);
    if (room->waiting || !room->memory_free_mib || !room->disk_free_mib ||
        is_spent(room->sandboxes) || is_spent(room->cpus) || is_spent(room->memory_mib) ||
        is_spent(room->disk_mib))
        return warning("see what has run out with 'hutch pool', and make room with 'hutch rm'",
                       "the host is full: %s", figures);
    return ok("%s", figures);
}

const struct check checks[] = {
    {"qemu", check_qemu},
    {"mkfs.ext4", check_mkfs},
    {"kernel", check_kernel},
    {"images", check_images},
    {"cgroups", check_cgroups},
    {"kvm", check_kvm},
    {"tun", check_tun},
    {"filtering", check_filtering},
    {"daemon", check_daemon},
    {"backend", check_backend},
    {"isolation", check_isolation},
    {"capacity", check_capacity},
    {"firecracker", advise_firecracker},
    {"swap", advise_swap},
    {"ksm", advise_ksm},
    {"smt", advise_smt},
    {"vm-creation", advise_vm_creation},
    {"timers", advise_timers},
    {"reflinks", check_reflinks},
    {"state-mount", advise_state_mount},
    {"state-access", advise_state_access},
    {0},
};
