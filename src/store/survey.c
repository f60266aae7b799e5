#include "store/survey.h"

#include "base/mem.h"

#include <endian.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <xxhash.h>

#define EXTENTS_BATCH 512

struct chunks {
    uint64_t size, count;
};

static void note_extent(uint64_t *places, struct chunks chunks, const struct fiemap_extent *extent,
                        const struct stat *file)
{
    /* Of any other kind of extent, the address does not settle what it holds. */
    bool plain = (extent->fe_flags & ~FIEMAP_EXTENT_LAST) == FIEMAP_EXTENT_SHARED;
    uint64_t end = MIN(extent->fe_logical + extent->fe_length, chunks.count * chunks.size);

    for (uint64_t at = extent->fe_logical, next; at < end; at = next) {
        uint64_t i = at / chunks.size;

        next = MIN((i + 1) * chunks.size, end);
        uint64_t facts[] = {at,
                            next,
                            extent->fe_physical - extent->fe_logical,
                            file->st_dev,
                            (uint64_t)file->st_size,
                            plain ? 0 : file->st_ino};
        places[i] = XXH3_64bits_withSeed(facts, sizeof facts, places[i]);
    }
}

/* For each chunk, a hash of where on the device it lies. NULL if the file system will not say. */
static uint64_t *find_places(int fd, struct chunks chunks)
{
    auto_free struct fiemap *map =
        mem_zalloc(sizeof *map + EXTENTS_BATCH * sizeof map->fm_extents[0]);
    auto_free uint64_t *places = mem_zalloc((chunks.count + 1) * sizeof *places);
    struct stat file;

    if (fstat(fd, &file) < 0)
        return NULL;
    for (uint64_t at = 0;;) {
        *map = (struct fiemap){.fm_start = at,
                               .fm_length = FIEMAP_MAX_OFFSET - at,
                               .fm_flags = FIEMAP_FLAG_SYNC,
                               .fm_extent_count = EXTENTS_BATCH};
        if (ioctl(fd, FS_IOC_FIEMAP, map) < 0)
            return NULL;
        for (size_t i = 0; i < map->fm_mapped_extents; i++) {
            note_extent(places, chunks, &map->fm_extents[i], &file);
            at = map->fm_extents[i].fe_logical + map->fm_extents[i].fe_length;
        }
        if (map->fm_mapped_extents < EXTENTS_BATCH)
            return take_ptr(places);
    }
}

static int open_file(const char *path)
{
    return open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

int survey_file(const char *path, size_t chunk_size, const struct survey_hint *hint, uint64_t *size,
                struct buf *checksums, struct error *err)
{
    /* While the hint's file is open, none of its blocks can be given to anything else. */
    auto_close int hinted = hint ? open_file(hint->path) : -1, fd = open_file(path);
    auto_free uint64_t *ours = NULL, *theirs = NULL;
    auto_free uint8_t *chunk = mem_zalloc(chunk_size);
    struct chunks chunks = {chunk_size};
    struct stat status;
    off_t data = -1;

    if (fd < 0 || fstat(fd, &status) < 0)
        return error_sys(err, "cannot open %s", path);
    *size = (uint64_t)status.st_size;
    chunks.count = (*size + chunk_size - 1) / chunk_size;
    if (hinted >= 0 && hint->checksums.size == chunks.count * sizeof(uint64_t) &&
        (theirs = find_places(hinted, chunks)) && (ours = find_places(fd, chunks)))
        posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);

    for (size_t i = 0; i < chunks.count; i++) {
        off_t offset = (off_t)(i * chunk_size),
              end = MIN(offset + (off_t)chunk_size, status.st_size);
        uint64_t checksum = 0;

        if (ours && ours[i] != 0 && ours[i] == theirs[i]) {
            buf_append(checksums, (const uint8_t *)hint->checksums.data + i * sizeof checksum,
                       sizeof checksum);
            continue;
        }
        if (data < offset && (data = lseek(fd, offset, SEEK_DATA)) < 0)
            data = errno == ENXIO ? status.st_size : offset;
        if (data < end) {
            ssize_t got = pread(fd, chunk, chunk_size, offset);

            if (got <= 0)
                return error_sys(err, "cannot read %s", path);
            if (!mem_is_zero(chunk, (size_t)got))
                checksum = htole64(XXH3_64bits(chunk, (size_t)got));
        }
        buf_append(checksums, &checksum, sizeof checksum);
    }
    return 0;
}
