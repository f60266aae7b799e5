#include "store/ballast.h"

#include "base/fs.h"

#include <fcntl.h>
#include <sys/stat.h>

#define BALLAST_PATH "%s-ballast"
#define BALLAST_SIZE (16 * MiB)
#define SLICE_SIZE (256 * KiB)

static bool has_room(const char *database, uint64_t bytes)
{
    struct fs_space space;

    return fs_measure(database, &space, &(struct error){0}) == 0 && space.free >= bytes;
}

bool ballast_fill(const char *database)
{
    auto_close int fd = -1;

    if (!has_room(database, 2 * BALLAST_SIZE))
        return false;
    fd = open(fs_path(BALLAST_PATH, database), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return fd >= 0 && posix_fallocate(fd, 0, BALLAST_SIZE) == 0;
}

/* Gives up that many bytes, or half if that is 0. */
static bool shrink(const char *database, off_t bytes)
{
    const char *path = fs_path(BALLAST_PATH, database);
    struct stat status;

    if (stat(path, &status) < 0 || status.st_size == 0)
        return false;
    return truncate(path, bytes ? MAX(status.st_size - bytes, 0) : status.st_size / 2) == 0;
}

bool ballast_spend(const char *database)
{
    return shrink(database, SLICE_SIZE);
}

void ballast_make_way(const char *database)
{
    if (!has_room(database, BALLAST_SIZE / 4))
        shrink(database, 0);
}
