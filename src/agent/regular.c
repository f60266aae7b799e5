#include "agent/regular.h"

#include "base/fs.h"

#include <fcntl.h>
#include <string.h>

#define FIRST_READ_SIZE (4 * KiB)

int regular_require(const char *path, const struct stat *status, struct error *err)
{
    if (S_ISREG(status->st_mode))
        return 0;
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s is %s, not a regular file", path,
                     S_ISDIR(status->st_mode) ? "a folder" : "a device, socket or pipe");
}

int regular_open(const char *path, struct stat *status, struct error *err)
{
    int fd;

    /* Look first: merely opening a FIFO or a device has effects. */
    if (stat(path, status) < 0)
        return error_path(err, "cannot read %s", path);
    if (regular_require(path, status, err) < 0)
        return -1;
    fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd < 0 ? error_path(err, "cannot read %s", path) : fd;
}

ssize_t regular_read(int fd, const char *path, size_t limit, struct buf *out, struct error *err)
{
    ssize_t size = buf_read(out, fd, limit);

    /* A file such as /proc/kmsg has no end, other than having nothing more for now. */
    if (size < 0)
        return errno == EAGAIN ? 0 : error_path(err, "cannot read %s", path);
    return size;
}

int regular_read_all(int fd, const char *path, size_t limit, struct buf *out, struct error *err)
{
    while (out->size <= limit) {
        size_t wanted = MIN(MAX(out->size, FIRST_READ_SIZE), limit + 1 - out->size);
        ssize_t size = regular_read(fd, path, wanted, out, err);

        if (size <= 0)
            return (int)size;
    }
    return error_set(err, HUTCH_ERR_TOO_LARGE, "%s is over %zu bytes long", path, limit);
}

int regular_load(const char *path, size_t limit, struct buf *out, struct error *err)
{
    struct stat status;
    auto_close int fd = regular_open(path, &status, err);

    return fd < 0 ? -1 : regular_read_all(fd, path, limit, out, err);
}

int regular_splice(const char *path, const struct buf *old, size_t offset, size_t size,
                   const char *text, struct error *err)
{
    auto_close int fd = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    auto_buf struct buf tail = {0};

    buf_append(&tail, text, strlen(text));
    if (offset + size < old->size)
        buf_append(&tail, old->data + offset + size, old->size - offset - size);
    /* Room is claimed first, so that a full disk leaves the file as it was. */
    if (fd < 0 || fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)tail.size) < 0 ||
        lseek(fd, (off_t)offset, SEEK_SET) < 0 || fs_write_all(fd, tail.data, tail.size, err) < 0 ||
        ftruncate(fd, (off_t)(offset + tail.size)) < 0)
        return error_sys(err, "cannot change %s", path);
    return 0;
}
