#include "image/disk.h"

#include "base/spawn.h"

#include <fcntl.h>
#include <sys/stat.h>

#define FORMAT_TIMEOUT_MS 60000

/*
 * Every sandbox starts with a copy of such a disk, so as little as possible is written to it: no
 * spare superblocks and no room to grow. A hole reads as zeros, so neither mke2fs nor, later, the
 * guest's kernel has to clear the journal and the inode tables.
 */
#define FEATURES "has_journal,metadata_csum,sparse_super2,^resize_inode"
#define EXTENDED "assume_storage_prezeroed=1,num_backup_sb=0,nodiscard,root_owner=0:0"

static int format(int fd, const char *path, uint32_t size_mib, struct error *err)
{
    /* Without -T, the size would choose the block size and the number of inodes. */
    const char *argv[] = {"mke2fs", "-q",     "-t", "ext4",   "-T", "default", "-m", "0",
                          "-O",     FEATURES, "-E", EXTENDED, "--", path,      NULL};

    if (fchmod(fd, 0600) < 0 || ftruncate(fd, (off_t)(size_mib * MiB)) < 0)
        return error_sys(err, "cannot size %s", path);
    return spawn_run(&(struct spawn){.argv = argv}, FORMAT_TIMEOUT_MS, NULL, err);
}

int disk_create(const char *path, uint32_t size_mib, struct error *err)
{
    auto_close int fd = -1;

    /* Below this, mke2fs leaves the journal out and succeeds. */
    if (size_mib < DISK_MIN_MIB)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "a disk must have at least %d MiB",
                         DISK_MIN_MIB);
    fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_sys(err, "cannot create %s", path);
    if (format(fd, path, size_mib, err) < 0) {
        unlink(path);
        return error_wrap(err, "cannot make a disk of %u MiB", size_mib);
    }
    return 0;
}
