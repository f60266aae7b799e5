#include "agent/rootfs.h"

#include "agent/boot.h"
#include "base/fs.h"
#include "base/guest.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* Mount points in the initramfs. */
#define IMAGE "/image"
#define DISK "/disk"
#define ROOT "/overlay"

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)

struct mount {
    const char *type, *target;
    unsigned long flags;
    const char *options;
};

struct volume {
    struct mount mount;
    off_t magic_at;
    const char *magic;
};

static const struct mount devices = {"devtmpfs", "/dev", MS_NOSUID, "mode=755"};

static const struct volume image = {{"erofs", IMAGE, MS_RDONLY}, 1024, "\xe2\xe1\xf5\xe0"};

/* Zeroing the inode tables in the background would fill in the sparse file on the host. */
static const struct volume disk = {{"ext4", DISK, MS_NOATIME, "noinit_itable"}, 1080, "\x53\xef"};

/* Without redirect_dir, renaming one of the image's folders fails. */
static const struct mount overlay = {"overlay", ROOT, MS_NOATIME,
                                     "lowerdir=" IMAGE ",upperdir=" DISK "/upper,workdir=" DISK
                                     "/work,redirect_dir=on"};

static const struct mount furniture[] = {
    {"proc", "/proc", INERT},
    {"sysfs", "/sys", INERT},
    /* favordynmods spares each move into a cgroup a wait of several milliseconds. */
    {"cgroup2", ROOTFS_CGROUPS, INERT, "favordynmods"},
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    {"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777,size=50%"},
    {"mqueue", "/dev/mqueue", INERT},
};

static const struct {
    const char *path, *target;
} links[] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

static bool is_used;

static int claim_parent(const char *path, struct error *err)
{
    int size = (int)(strrchr(path, '/') - path);

    return size > 0 ? rootfs_claim_folder(fs_path("%.*s", size, path), err) : 0;
}

int rootfs_claim_folder(const char *path, struct error *err)
{
    struct stat status;

    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return 0;
    if (claim_parent(path, err) < 0)
        return -1;
    unlink(path);
    return mkdir(path, 0755) < 0 ? error_sys(err, "cannot make the folder %s", path) : 0;
}

int rootfs_claim_file(const char *path, struct error *err)
{
    int fd;

    if (claim_parent(path, err) < 0 || fs_remove(path, err) < 0)
        return -1;
    fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return fd < 0 ? error_sys(err, "cannot create %s", path) : fd;
}

int rootfs_put_file(const char *path, const char *text, struct error *err)
{
    auto_close int fd = rootfs_claim_file(path, err);

    if (fd < 0)
        return -1;
    return fs_write_all(fd, text, strlen(text), err) < 0 ? error_wrap(err, "%s", path) : 0;
}

static int attach(const char *source, const struct mount *what, struct error *err)
{
    if (rootfs_claim_folder(what->target, err) < 0)
        return -1;
    if (mount(source, what->target, what->type, what->flags, what->options) < 0)
        return error_sys(err, "cannot mount %s (%s) on %s", source, what->type, what->target);
    return 0;
}

int rootfs_mount_devices(struct error *err)
{
    return attach(devices.type, &devices, err);
}

static bool holds(const char *device, const struct volume *volume)
{
    auto_close int fd = open(device, O_RDONLY | O_CLOEXEC);
    size_t size = strlen(volume->magic);
    char magic[4];

    return fd >= 0 && pread(fd, magic, size, volume->magic_at) == (ssize_t)size &&
           memcmp(magic, volume->magic, size) == 0;
}

struct search {
    const struct volume *volume;
    char device[sizeof "/dev/vda"];
};

static bool find_volume(void *arg)
{
    struct search *search = arg;
    char *letter = &search->device[sizeof search->device - 2];

    /* Where ext4 has its short magic, EROFS has a random UUID. */
    for (*letter = 'a'; *letter <= 'z'; ++*letter) {
        if (holds(search->device, search->volume) &&
            (search->volume == &image || !holds(search->device, &image)))
            return true;
    }
    return false;
}

static int attach_volume(const struct volume *volume, struct error *err)
{
    struct search search = {volume, "/dev/vda"};

    if (!boot_await(find_volume, &search))
        return error_set(err, HUTCH_ERR_NOT_FOUND, "no virtio disk holds an %s file system",
                         volume->mount.type);
    return attach(search.device, &volume->mount, err);
}

/* An overlay's root has the owner and mode of its upper folder, so a new one gets the image's. */
static int make_upper(struct error *err)
{
    struct stat root;

    is_used = mkdir(DISK "/upper", 0755) < 0 && errno == EEXIST;
    if (is_used)
        return 0;
    if (stat(IMAGE, &root) < 0 || chown(DISK "/upper", root.st_uid, root.st_gid) < 0 ||
        chmod(DISK "/upper", root.st_mode & ALLPERMS) < 0)
        return error_sys(err, "cannot make the overlay's upper folder");
    return 0;
}

int rootfs_switch(struct error *err)
{
    if (attach_volume(&image, err) < 0 || attach_volume(&disk, err) < 0 || make_upper(err) < 0 ||
        rootfs_claim_folder(DISK "/work", err) < 0 || attach(overlay.type, &overlay, err) < 0 ||
        fs_remove("/" GUEST_MODULES, err) < 0 || fs_remove("/" GUEST_INIT, err) < 0)
        return -1;
    if (chdir(ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
        chdir("/") < 0)
        return error_sys(err, "cannot switch to the new root");
    return 0;
}

bool rootfs_is_used(void)
{
    return is_used;
}

/* This runs inside the new root, so that the image's links mean what they will mean to programs. */
int rootfs_furnish(struct error *err)
{
    if (rootfs_mount_devices(err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(furniture); i++) {
        if (attach(furniture[i].type, &furniture[i], err) < 0)
            return -1;
    }
    for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
        if (symlink(links[i].target, links[i].path) < 0)
            return error_sys(err, "cannot make the link %s", links[i].path);
    }
    if (is_used)
        return 0;
    /* /run is no tmpfs, which would hide the folders that an image's packages made there. */
    if (rootfs_claim_folder("/etc", err) < 0 || rootfs_claim_folder("/run", err) < 0 ||
        rootfs_claim_folder("/tmp", err) < 0)
        return -1;
    return chmod("/tmp", 01777) < 0 ? error_sys(err, "cannot open /tmp to all users") : 0;
}
