#include "vmm/firecracker_jail.h"

#include "base/log.h"
#include "base/sock.h"
#include "base/spawn.h"
#include "base/text.h"
#include "vmm/backend.h"
#include "vmm/jail.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#define LOG "errors"

/* What stays in a sealed jail. A guest that is restored has no more use for the second kind. */
static const struct {
    const char *name;
    bool only_to_boot;
} furniture[] = {
    {"image"},
    {"disk"},
    {FIRECRACKER_API_SOCKET},
    {FIRECRACKER_LINK_SOCKET},
    {"kernel", true},
    {"initramfs", true},
    {"memory", true},
    {"state", true},
};

/* A guest that boots saves to files of its own. One that is restored can only read the shared. */
static int furnish_saved(struct vmm *vmm, struct error *err)
{
    if (!vmm_restores(vmm))
        return vmm_furnish_file(vmm, "memory", err) ?: vmm_furnish_file(vmm, "state", err);
    if (fs_share(vmm_path(vmm, "base"), vmm_jail_path(vmm, "memory"), err) < 0)
        return -1;
    return fs_share(fs_path("%s/state", vmm->snapshot), vmm_jail_path(vmm, "state"), err);
}

static int furnish(struct vmm *vmm, struct error *err)
{
    /* The jailer's root is BASE/PROGRAM/ID/root. With our folder as BASE, this makes it ours. */
    if (symlink("..", vmm_path(vmm, basename(vmm->host->program))) < 0)
        return error_sys(err, "cannot point the jailer at the jail");
    /* Left to itself, Firecracker logs into the guest's console. It opens a log to read, too. */
    if (chmod(vmm_path(vmm, "errors"), 0600) < 0 ||
        link(vmm_path(vmm, "errors"), vmm_jail_path(vmm, LOG)) < 0)
        return error_sys(err, "cannot furnish the jail");
    return furnish_saved(vmm, err);
}

int firecracker_jail_spawn(struct vmm *vmm, int console, int errors, struct error *err)
{
    const struct vmm_host *host = vmm->host;
    const char *uid = log_number(vmm->uid);
    /* clang-format off */
    const char *argv[] = {
        host->jailer, vmm->folder, JAIL_OWN_JAILER, log_number(vmm_file_size_max(vmm)),

        host->program_jailer,
        "--id", vmm->id,
        "--exec-file", host->program,
        "--uid", uid,
        "--gid", uid,
        "--chroot-base-dir", vmm->folder,
        "--resource-limit", "no-file=256",
        /* Whatever the host has: told of version 2, it may move to a cgroup of its own choice. */
        "--cgroup-version", "1",
        "--",

        "--api-sock", FIRECRACKER_API_SOCKET,
        "--log-path", LOG,
        "--level", "Warning",
        NULL,
    };
    /* clang-format on */

    if (furnish(vmm, err) < 0)
        return -1;
    return spawn_start(
        &(struct spawn){
            .argv = argv,
            .env = (const char *[]){NULL},
            .fds = (int[]){-1, console, errors, [JAIL_NETWORK_FD] = vmm->wire.network},
            .fd_count = JAIL_NETWORK_FD + 1,
            .detached = true,
        },
        err);
}

static bool stays(const struct vmm *vmm, const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(furniture); i++) {
        if (text_equal(furniture[i].name, name))
            return !furniture[i].only_to_boot || !vmm_restores(vmm);
    }
    return false;
}

/* A folder under a name that stays would be room for new files, so it goes as well. */
static int clear_out(struct vmm *vmm, DIR *root, struct error *err)
{
    for (const struct dirent *entry; (entry = readdir(root));) {
        const char *name = entry->d_name;
        struct stat status;

        if (text_equal(name, ".") || text_equal(name, ".."))
            continue;
        if (stays(vmm, name) && fstatat(dirfd(root), name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            (S_ISREG(status.st_mode) || S_ISSOCK(status.st_mode)))
            continue;
        if (fs_remove(vmm_jail_path(vmm, name), err) < 0)
            return -1;
    }
    return 0;
}

int firecracker_jail_seal(struct vmm *vmm, struct error *err)
{
    const char *path = vmm_path(vmm, "root");
    DIR *root;
    int result;

    if (chown(path, geteuid(), getegid()) < 0 || chmod(path, 0755) < 0 || !(root = opendir(path)))
        return error_sys(err, "cannot take back %s", path);
    result = clear_out(vmm, root, err);
    closedir(root);
    /* The jailer's devices have gone too, and a boot opens KVM only when it starts. */
    return result < 0 || vmm_restores(vmm) ? result : vmm_furnish_kvm(vmm, err);
}

int firecracker_jail_open_network(struct vmm *vmm, struct error *err)
{
    auto_close int network = open(fs_path("/proc/%d/ns/net", vmm->pid), O_RDONLY | O_CLOEXEC);

    /* If it is still there afterwards, the number was still its own. */
    if (network < 0 || pidfd_send_signal(vmm->pidfd, 0, NULL, 0) < 0)
        return error_sys(err, "cannot open Firecracker's network namespace");
    return take_fd(&network);
}

int firecracker_jail_dial(struct vmm *vmm, const char *name)
{
    auto_close int node = open(vmm_jail_path(vmm, name), O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;

    if (node < 0 || fstat(node, &status) < 0 || !S_ISSOCK(status.st_mode) ||
        status.st_uid != vmm->uid)
        return -1;
    return sock_connect(fs_path("/proc/self/fd/%d", node), &(struct error){0});
}
