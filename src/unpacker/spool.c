#include "unpacker/spool.h"

#include "base/fs.h"

#include <sys/vfs.h>

#define CHECK_EVERY (4 * MiB)

/* Sandboxes' disks are sparse, so an import that filled the host's would break them all. */
static int check_room(struct spool *spool, struct error *err)
{
    struct statfs disk;

    if (spool->size < spool->checked)
        return 0;
    if (fstatfs(spool->fd, &disk) < 0)
        return error_sys(err, "cannot measure the host's disk");
    if (disk.f_bavail * disk.f_bsize / MiB < spool->reserve_mib)
        return error_set(err, HUTCH_ERR_NO_SPACE,
                         "the host's disk is full, but for the %u MiB of capacity.disk_reserve",
                         spool->reserve_mib);
    spool->checked = spool->size + CHECK_EVERY;
    return 0;
}

int spool_append(struct spool *spool, const void *data, size_t size, struct error *err)
{
    if (check_room(spool, err) < 0)
        return -1;
    if (fs_write_all(spool->fd, data, size, err) < 0)
        return err->code == HUTCH_ERR_NO_SPACE ? error_wrap(err, "the host's disk is full") : -1;
    spool->size += size;
    return 0;
}

ssize_t spool_take(const struct spool *spool, struct extent *rest, void *data, size_t size,
                   struct error *err)
{
    size = MIN(size, rest->size);
    errno = EIO;
    if (pread(spool->fd, data, size, (off_t)rest->offset) != (ssize_t)size)
        return error_sys(err, "cannot read back from the host's disk");
    rest->offset += size;
    rest->size -= size;
    return (ssize_t)size;
}
