#include "base/fs.h"

#include "base/mem.h"
#include "base/random.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <linux/fs.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define REMOVE_DEPTH_MAX 256 /* each level holds a descriptor */

const char *fs_format_path(char path[PATH_MAX], const char *format, ...)
{
    int saved = errno;
    va_list args;

    va_start(args, format);
    if (vsnprintf(path, PATH_MAX, format, args) >= PATH_MAX)
        path[0] = '\0';
    va_end(args);
    errno = saved;
    return path;
}

int fs_read(const char *path, size_t limit, struct buf *out, struct error *err)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    size_t start = out->size;
    ssize_t got;

    if (fd < 0)
        return error_sys(err, "cannot open %s", path);
    while ((got = buf_read(out, fd, 16 * KiB)) != 0) {
        if (got < 0 && errno != EINTR)
            return error_sys(err, "cannot read %s", path);
        if (out->size - start > limit)
            return error_set(err, HUTCH_ERR_TOO_LARGE, "%s is over %zu bytes long", path, limit);
    }
    return 0;
}

int fs_write_all(int fd, const void *data, size_t size, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t wrote = write(fd, (const char *)data + done, size - done);

        if (wrote >= 0)
            done += (size_t)wrote;
        else if (errno != EINTR)
            return error_sys(err, "cannot write");
    }
    return 0;
}

int fs_write_at(int fd, const void *data, size_t size, off_t offset, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t wrote = pwrite(fd, (const char *)data + done, size - done, offset + (off_t)done);

        if (wrote >= 0)
            done += (size_t)wrote;
        else if (errno != EINTR)
            return error_sys(err, "cannot write");
    }
    return 0;
}

int fs_replace(const char *path, const void *data, size_t size, mode_t mode, struct error *err)
{
    auto_close int fd = -1, folder = -1;
    char draft[PATH_MAX], id[ID_SIZE];

    random_id(id);
    fs_format_path(draft, "%s.%s", path, id);
    fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return error_sys(err, "cannot write %s", path);
    if (fs_write_all(fd, data, size, err) < 0 || fsync(fd) < 0 || rename(draft, path) < 0) {
        (void)error_sys(err, "cannot write %s", path);
        unlink(draft);
        return -1;
    }
    /* The new name is the folder's to keep. */
    folder = open(dirname(draft), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || fsync(folder) < 0)
        return error_sys(err, "cannot save the folder of %s", path);
    return 0;
}

int fs_sync(const char *path, struct error *err)
{
    auto_close int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0 || fsync(fd) < 0)
        return error_sys(err, "cannot save %s", path);
    return 0;
}

int fs_tell(const char *path, const char *value, struct error *err)
{
    auto_close int fd = open(path, O_WRONLY | O_CLOEXEC);

    if (fd < 0 || write(fd, value, strlen(value)) < 0)
        return error_sys(err, "cannot write '%s' to %s", value, path);
    return 0;
}

int fs_make_dirs(const char *path, mode_t mode, struct error *err)
{
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        if (slash[strspn(slash, "/")] != '\0')
            mkdir(fs_path("%.*s", (int)(slash - path), path), 0755);
    }
    /* With the slash, a file that is in the way gives ENOTDIR. */
    if (mkdir(path, mode) < 0 && (errno != EEXIST || access(fs_path("%s/", path), F_OK) < 0))
        return error_sys(err, "cannot make the folder %s", path);
    return 0;
}

static int remove_at(int parent, const char *name, unsigned depth);

static int remove_contents(int parent, const char *name, unsigned depth)
{
    auto_close int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    int failure = 0;

    if (!folder)
        return errno;
    take_fd(&fd);
    for (const struct dirent *entry; !failure && (entry = readdir(folder));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            failure = remove_at(dirfd(folder), entry->d_name, depth + 1);
    }
    closedir(folder);
    return failure;
}

/* Returns 0 or an error number. */
static int remove_at(int parent, const char *name, unsigned depth)
{
    int failure;

    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
        return 0;
    /* A mount point, even a bind mount's, says EBUSY here, and so is never entered. */
    if (errno == EISDIR && unlinkat(parent, name, AT_REMOVEDIR) == 0)
        return 0;
    if (errno != ENOTEMPTY)
        return errno;
    failure = depth < REMOVE_DEPTH_MAX ? remove_contents(parent, name, depth) : ELOOP;
    if (!failure && unlinkat(parent, name, AT_REMOVEDIR) < 0)
        failure = errno;
    return failure == ENOENT ? 0 : failure;
}

int fs_remove(const char *path, struct error *err)
{
    errno = remove_at(AT_FDCWD, path, 0);
    return errno ? error_sys(err, "cannot remove %s", path) : 0;
}

int fs_each(const char *path, int (*visit)(void *arg, const char *name, struct error *err),
            void *arg, struct error *err)
{
    auto_free struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, alphasort);
    int result = 0;

    if (count < 0)
        return errno == ENOENT ? 0 : error_sys(err, "cannot list %s", path);
    for (int i = 0; i < count; i++) {
        if (result == 0 && entries[i]->d_name[0] != '.')
            result = visit(arg, entries[i]->d_name, err);
        free(entries[i]);
    }
    return result;
}

/*
 * Calls `visit` with the offset and size of each stretch of the file that is not a hole, until it
 * fails.
 */
static int each_extent(int fd,
                       int (*visit)(void *arg, off_t offset, size_t size, struct error *err),
                       void *arg, struct error *err)
{
    for (off_t start, end = 0;;) {
        start = lseek(fd, end, SEEK_DATA);
        if (start < 0 && errno == ENXIO)
            return 0;
        if (start < 0 || (end = lseek(fd, start, SEEK_HOLE)) < 0)
            return error_sys(err, "cannot find the holes");
        if (visit(arg, start, (size_t)(end - start), err) < 0)
            return -1;
    }
}

struct copy {
    int from, to;
    off_t size;
};

static int copy_extent(void *arg, off_t offset, size_t size, struct error *err)
{
    const struct copy *copy = arg;
    char block[64 * KiB];

    if (size == 0 || offset + (off_t)size > copy->size)
        return error_set(err, HUTCH_ERR_INTERNAL, "it changed during the copy");
    while (size > 0) {
        ssize_t got = pread(copy->from, block, MIN(size, sizeof block), offset);

        if (got < 0)
            return error_sys(err, "cannot read");
        if (got == 0)
            return error_set(err, HUTCH_ERR_INTERNAL, "it shrank during the copy");
        if (!mem_is_zero(block, (size_t)got) &&
            fs_write_at(copy->to, block, (size_t)got, offset, err) < 0)
            return -1;
        offset += got;
        size -= (size_t)got;
    }
    return 0;
}

int fs_clone_within(const char *from, const char *to, mode_t mode, uint64_t limit,
                    struct error *err)
{
    auto_close int source = open(from, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    auto_close int target = -1;
    struct stat status;
    bool cloned;

    if (source < 0 || fstat(source, &status) < 0)
        return error_sys(err, "cannot open %s", from);
    if (!S_ISREG(status.st_mode))
        return error_set(err, HUTCH_ERR_INTERNAL, "%s is not a regular file", from);
    if ((uint64_t)status.st_size > limit)
        return error_set(err, HUTCH_ERR_TOO_LARGE, "%s is over %" PRIu64 " bytes long", from,
                         limit);
    target = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (target < 0 || fchmod(target, mode) < 0)
        return error_sys(err, "cannot create %s", to);

    /* The source may have grown since we looked. */
    cloned = ioctl(target, FICLONE, source) == 0;
    if (ftruncate(target, status.st_size) < 0)
        return error_sys(err, "cannot size %s", to);
    if (!cloned &&
        each_extent(source, copy_extent, &(struct copy){source, target, status.st_size}, err) < 0)
        return error_wrap(err, "cannot copy %s", from);
    return 0;
}

int fs_clone(const char *from, const char *to, mode_t mode, struct error *err)
{
    return fs_clone_within(from, to, mode, UINT64_MAX, err);
}

int fs_measure(const char *path, struct fs_space *space, struct error *err)
{
    struct statvfs disk;

    if (statvfs(path, &disk) < 0)
        return error_sys(err, "cannot measure the free space in %s", path);
    *space = (struct fs_space){disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize};
    return 0;
}

bool fs_has_reflinks(const char *folder)
{
    auto_close int from = open(folder, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    auto_close int to = open(folder, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);

    return from >= 0 && to >= 0 && ioctl(to, FICLONE, from) == 0;
}

int fs_share(const char *from, const char *to, struct error *err)
{
    if (link(from, to) == 0)
        return 0;
    if (errno == EXDEV || errno == EMLINK)
        return fs_clone(from, to, 0444, err);
    return error_sys(err, "cannot link %s", from);
}
