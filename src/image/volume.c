#include "image/volume.h"

#include "base/fs.h"
#include "base/text.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define ATTACH_TRIES 16

/* Once open, the device stays attached. It lets go by itself after its last user. */
struct loop {
    struct stat file;
    char path[PATH_MAX];
    int fd;
};

int volume_lock(const char *state_dir, struct error *err)
{
    auto_close int fd = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
        return error_sys(err, "cannot use %s", state_dir);
    return take_fd(&fd);
}

bool volume_is_unmounted(const char *state_dir)
{
    return faccessat(AT_FDCWD, fs_path("%s/" VOLUME_FILE, state_dir), F_OK, AT_SYMLINK_NOFOLLOW) ==
           0;
}

static int consider_device(void *arg, const char *name, struct error *err)
{
    struct loop *loop = arg;
    struct loop_info64 info;
    auto_close int fd = -1;

    /* Only a loop device that is attached has this. */
    if (loop->fd >= 0 || access(fs_path("/sys/block/%s/loop", name), F_OK) < 0)
        return 0;
    fd = open(fs_format_path(loop->path, "/dev/%s", name), O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && ioctl(fd, LOOP_GET_STATUS64, &info) == 0 &&
        info.lo_device == loop->file.st_dev && info.lo_inode == loop->file.st_ino)
        loop->fd = take_fd(&fd);
    return 0;
}

static int attach(struct loop *loop, int file, struct error *err)
{
    auto_close int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    /* Without direct I/O, every page would be cached twice. */
    struct loop_config config = {.fd = (uint32_t)file,
                                 .block_size = VOLUME_SECTOR_SIZE,
                                 .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};

    if (control < 0)
        return error_sys(err, "cannot open /dev/loop-control");
    /* The device inherits this lock, and so shuts out a second that could not see the first. */
    if (flock(file, LOCK_EX | LOCK_NB) < 0)
        return error_set(err, HUTCH_ERR_BUSY, "it is in use elsewhere");
    for (int tries = ATTACH_TRIES; tries > 0; tries--) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);

        if (number < 0)
            break;
        loop->fd = open(fs_format_path(loop->path, "/dev/loop%d", number), O_RDWR | O_CLOEXEC);
        if (loop->fd >= 0 && ioctl(loop->fd, LOOP_CONFIGURE, &config) == 0)
            return 0;
        if (errno != EBUSY)
            break;
        fd_close(&loop->fd);
    }
    return error_sys(err, "cannot attach a loop device");
}

static int mount_file(const char *path, const char *folder, struct error *err)
{
    auto_close int file = open(path, O_RDWR | O_CLOEXEC);
    struct loop loop = {.fd = -1};
    int result;

    if (file < 0 || fstat(file, &loop.file) < 0)
        return error_sys(err, "cannot open it");
    /* Another mount namespace may have it, and two devices on one file would ruin it. */
    result = fs_each("/sys/block", consider_device, &loop, err);
    if (result == 0 && loop.fd < 0)
        result = attach(&loop, file, err);
    if (result == 0 && mount(loop.path, folder, "xfs", MS_NOATIME, NULL) < 0)
        result = error_sys(err, "as XFS");
    fd_close(&loop.fd);
    return result;
}

static int remove_original(void *state_dir, const char *name, struct error *err)
{
    if (text_equal(name, VOLUME_FILE) || text_equal(name, VOLUME_SCRATCH))
        return 0;
    return fs_remove(fs_path("%s/%s", (char *)state_dir, name), err);
}

int volume_mount(const char *state_dir, struct error *err)
{
    const char *path = fs_path("%s/" VOLUME_FILE, state_dir);
    const char *scratch = fs_path("%s/" VOLUME_SCRATCH, state_dir);

    if (!volume_is_unmounted(state_dir))
        return 0;
    if (access(scratch, F_OK) == 0 &&
        (fs_sync(state_dir, err) < 0 ||
         fs_each(state_dir, remove_original, (char *)state_dir, err) < 0 ||
         fs_remove(scratch, err) < 0))
        return -1;
    if (mount_file(path, state_dir, err) < 0)
        return error_wrap(err, "cannot mount the reflink store %s", path);
    return 0;
}
