#include "cli/advice.h"

#include "base/fs.h"
#include "base/spawn.h"
#include "base/text.h"
#include "image/firecracker.h"
#include "image/kvm.h"

#include <libgen.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define TIMER_PERIOD "/sys/module/kvm/parameters/min_timer_period_us"
#define KSM_RUN "/sys/kernel/mm/ksm/run"
#define SYS_CPU "/sys/devices/system/cpu"
#define FAVOR_DYNMODS "mount -o remount,favordynmods /sys/fs/cgroup"

/* A file that this kernel lacks starts with nothing. */
static bool file_starts(const char *path, const char *prefix)
{
    auto_buf struct buf text = {0};

    fs_read(path, 4 * KiB, &text, &(struct error){0});
    return text_starts(buf_text(&text), prefix);
}

static bool kvm_works(const struct patient *patient)
{
    if (patient->info)
        return patient->info->isolation == HUTCH_ISOLATION_HARDWARE;
    return kvm_verdict(patient->state_dir) == KVM_WORKS;
}

struct finding advise_firecracker(const struct patient *patient)
{
    auto_free char *fix = mem_printf(
        "run 'hutch setup --state-dir %s --retry-firecracker' as root, and restart hutchd",
        patient->state_dir);
    char path[PATH_MAX];

    if (!kvm_works(patient))
        return skipped("KVM is not known to work");
    if (patient->info && text_equal(patient->info->backend, "firecracker"))
        return ok("the daemon uses it");
    if (firecracker_is_installed(patient->state_dir, NULL))
        fs_format_path(path, "%s/" FIRECRACKER_FOLDER, patient->state_dir);
    else if (spawn_find("firecracker", path, &(struct error){0}) < 0)
        return warning(fix, "KVM works, but Firecracker is not installed, so guests run on QEMU");
    if (patient->info)
        return warning(
            "restart hutchd, after removing 'probe' from its state folder if the host has changed; "
            "its log says why, and so may 'backend' under [vmm]",
            "%s is there, but the daemon uses %s", path, patient->info->backend);
    return ok("%s; hutchd checks its version, and boots it, when it starts", path);
}

struct finding advise_swap(const struct patient *patient)
{
    auto_buf struct buf table = {0};
    const char *heading_end;

    fs_read("/proc/swaps", MiB, &table, &(struct error){0});
    heading_end = strchr(buf_text(&table), '\n');
    if (heading_end && heading_end[1])
        return warning("run 'swapoff -a', and take swap out of /etc/fstab",
                       "on, so guests' memory can end up on the host's disk");
    return ok("off");
}

struct finding advise_ksm(const struct patient *patient)
{
    if (file_starts(KSM_RUN, "1"))
        return warning("run 'echo 2 >" KSM_RUN "', and disable the service that turns it on",
                       "on, so a guest can learn by timing what pages another holds");
    return ok("off");
}

struct finding advise_smt(const struct patient *patient)
{
    if (file_starts(SYS_CPU "/smt/active", "1"))
        return warning("between tenants, run 'echo off >" SYS_CPU
                       "/smt/control', or boot with nosmt",
                       "on, so guests that share a core can spy on each other");
    return ok("off");
}

static bool cgroups_favor_dynmods(void)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    bool found = false;

    if (!mounts)
        return false;
    for (const struct mntent *mount; !found && (mount = getmntent(mounts));)
        found = text_starts(mount->mnt_type, "cgroup") && hasmntopt(mount, "favordynmods");
    endmntent(mounts);
    return found;
}

/* For each VM, Linux 6.1 moves a thread of KVM's between cgroups, and by default that is slow. */
struct finding advise_vm_creation(const struct patient *patient)
{
    bool immune = file_starts(SYS_CPU "/vulnerabilities/itlb_multihit", "Not affected");

    if (!kvm_works(patient))
        return skipped("KVM is not known to work");
    if (!file_starts("/proc/sys/kernel/osrelease", "6.1."))
        return ok("only Linux 6.1 needs tuning");
    if (cgroups_favor_dynmods())
        return ok("cgroups have favordynmods");
    if (file_starts("/sys/module/kvm/parameters/nx_huge_pages", "never"))
        return ok("KVM has nx_huge_pages=never");
    return warning(immune ? "run '" FAVOR_DYNMODS "', or boot with kvm.nx_huge_pages=never"
                          : "run '" FAVOR_DYNMODS "'",
                   "Linux 6.1 is slow to make a VM with its default settings");
}

/* A Firecracker guest's timer ticks in a kernel thread that no cgroup of ours holds. */
struct finding advise_timers(const struct patient *patient)
{
    if (!kvm_works(patient))
        return skipped("KVM is not known to work");
    if (file_starts(TIMER_PERIOD, "200\n"))
        return warning("run 'echo 1000 >" TIMER_PERIOD "'; it also slows guests' fastest timers",
                       "a guest can have KVM tick 5,000 times a second, outside its CPU limit");
    return ok("KVM's shortest timer period is not its default");
}

struct finding advise_state_mount(const struct patient *patient)
{
    struct statvfs disk;
    bool nodev, noexec;

    if (statvfs(patient->state_dir, &disk) < 0)
        return skipped("cannot look at %s: %m", patient->state_dir);
    nodev = disk.f_flag & ST_NODEV;
    noexec = disk.f_flag & ST_NOEXEC;
    if (nodev || noexec)
        return warning("remount it with 'dev,exec', or use a state folder on another file system",
                       "%s is mounted %s%s%s, so Firecracker cannot run in a jail there",
                       patient->state_dir, nodev ? "nodev" : "", nodev && noexec ? " and " : "",
                       noexec ? "noexec" : "");
    return ok("devices and programs are allowed");
}

/* Whoever can write to a folder above it can put their own in its place, unless that is sticky. */
struct finding advise_state_access(const struct patient *patient)
{
    auto_free char *path = realpath(patient->state_dir, NULL);
    struct stat info;

    if (!path)
        return skipped("cannot look at %s: %m", patient->state_dir);
    for (bool above = false; stat(path, &info) == 0; above = true) {
        bool shared = info.st_mode & (S_IWGRP | S_IWOTH) && !(above && info.st_mode & S_ISVTX);

        if (shared || info.st_uid != 0)
            return warning("give it to root with mode go-w, or use a state folder elsewhere",
                           "%s is writable by other users, who could swap what root runs", path);
        if (text_equal(path, "/"))
            return ok("only root can write to it");
        dirname(path);
    }
    return skipped("cannot look at %s: %m", path);
}
