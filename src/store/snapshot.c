#include "store/snapshot.h"

#include "base/fs.h"
#include "base/mem.h"
#include "rpc/encode.h"
#include "rpc/frame.h"
#include "rpc/value.h"

#include <endian.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#define MANIFEST "manifest"
#define FILES_MAX 8
#define CHUNK_SIZE_MIN (256 * KiB)
#define CHUNK_SIZE_MAX (256 * MiB)
#define CHUNKS_MAX 65536 /* in a file, so that the manifest of a large one stays small */

/* Fills in a file's size and checksums. Holes are not read, and count as the zeros they are. */
static int survey(const char *folder, size_t chunk_size, struct stored_snapshot_file *file,
                  struct buf *checksums, struct error *err)
{
    const char *path = fs_path("%s/%s", folder, file->name);
    auto_close int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    auto_free uint8_t *chunk = mem_zalloc(chunk_size);
    struct stat status;
    off_t data = -1;

    if (fd < 0 || fstat(fd, &status) < 0)
        return error_sys(err, "cannot open %s", path);
    for (off_t offset = 0; offset < status.st_size; offset += (off_t)chunk_size) {
        uint64_t checksum = 0;

        if (data < offset && (data = lseek(fd, offset, SEEK_DATA)) < 0)
            data = errno == ENXIO ? status.st_size : offset;
        if (data < MIN(offset + (off_t)chunk_size, status.st_size)) {
            ssize_t size = pread(fd, chunk, chunk_size, offset);

            if (size <= 0)
                return error_sys(err, "cannot read %s", path);
            if (chunk[0] != 0 || memcmp(chunk, chunk + 1, (size_t)size - 1) != 0)
                checksum = htole64(XXH3_64bits(chunk, (size_t)size));
        }
        buf_append(checksums, &checksum, sizeof checksum);
    }
    file->size = (uint64_t)status.st_size;
    file->checksums = (struct hutch_bytes){checksums->data, checksums->size};
    return 0;
}

struct listing {
    const char *folder;
    size_t chunk_size, count;
    struct stored_snapshot_file files[FILES_MAX];
    const struct stored_snapshot_file *items[FILES_MAX];
    struct buf names[FILES_MAX], checksums[FILES_MAX];
};

static void listing_fini(struct listing *listing)
{
    for (size_t i = 0; i < FILES_MAX; i++) {
        buf_fini(&listing->names[i]);
        buf_fini(&listing->checksums[i]);
    }
}

static int list_file(void *arg, const char *name, struct error *err)
{
    struct listing *listing = arg;
    size_t i = listing->count++;

    if (i == FILES_MAX)
        return error_set(err, HUTCH_ERR_INTERNAL, "%s has too many files", listing->folder);
    buf_printf(&listing->names[i], "%s", name);
    listing->files[i].name = buf_text(&listing->names[i]);
    listing->items[i] = &listing->files[i];
    return survey(listing->folder, listing->chunk_size, &listing->files[i], &listing->checksums[i],
                  err);
}

int snapshot_seal(const char *folder, struct stored_snapshot_manifest manifest, struct error *err)
{
    auto_with(listing_fini) struct listing listing = {folder, CHUNK_SIZE_MIN};
    auto_buf struct buf encoded = {0};

    while (MAX(manifest.memory_mib, manifest.disk_mib) * MiB / listing.chunk_size > CHUNKS_MAX)
        listing.chunk_size *= 2;
    if (fs_each(folder, list_file, &listing, err) < 0)
        return -1;

    manifest.format = SNAPSHOT_FORMAT;
    manifest.chunk_size = (uint32_t)listing.chunk_size;
    manifest.files.items = listing.items;
    manifest.files.count = listing.count;
    rpc_encode(&encoded, &rpc_type_snapshot_manifest, &manifest);
    return fs_replace(fs_path("%s/" MANIFEST, folder), encoded.data, encoded.size, 0444, err);
}

int snapshot_verify(const char *folder, struct error *err)
{
    auto_value struct stored_snapshot_manifest *manifest = NULL;
    auto_buf struct buf encoded = {0};

    if (fs_read(fs_path("%s/" MANIFEST, folder), RPC_FRAME_MAX, &encoded, err) < 0)
        return -1;
    manifest = rpc_value_parse(&rpc_type_snapshot_manifest, encoded.data, encoded.size, err);
    if (!manifest)
        return error_wrap(err, "%s/" MANIFEST " is damaged", folder);
    if (manifest->format != SNAPSHOT_FORMAT || manifest->chunk_size < CHUNK_SIZE_MIN ||
        manifest->chunk_size > CHUNK_SIZE_MAX)
        return error_set(err, HUTCH_ERR_INVALID_STATE, "%s has a format that is not known", folder);

    for (size_t i = 0; i < manifest->files.count; i++) {
        const struct stored_snapshot_file *wanted = manifest->files.items[i];
        struct stored_snapshot_file found = {.name = wanted->name};
        auto_buf struct buf checksums = {0};

        if (survey(folder, manifest->chunk_size, &found, &checksums, err) < 0)
            return -1;
        if (found.size != wanted->size || checksums.size != wanted->checksums.size ||
            (checksums.size && memcmp(checksums.data, wanted->checksums.data, checksums.size) != 0))
            return error_set(err, HUTCH_ERR_INVALID_STATE, "%s/%s does not match its checksums",
                             folder, wanted->name);
    }
    return 0;
}
