#include "store/snapshot.h"

#include "base/digest.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/encode.h"
#include "rpc/frame.h"
#include "rpc/value.h"
#include "store/survey.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#define IMAGE "image"
#define FILES_MAX 8
#define CHUNK_SIZE_MIN (256 * KiB)
#define CHUNK_SIZE_MAX (256 * MiB)
#define CHUNKS_MAX 65536 /* in a file, so that the manifest of a large one stays small */

struct listing {
    const char *folder, *earlier;
    size_t chunk_size, count;
    struct stored_snapshot_manifest *known; /* the earlier one's, if it has one */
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
    rpc_value_free(listing->known);
}

static const struct stored_snapshot_file *known_file(const struct listing *listing,
                                                     const char *name)
{
    const struct stored_snapshot_manifest *known = listing->known;

    for (size_t i = 0; known && known->chunk_size == listing->chunk_size && i < known->files.count;
         i++) {
        if (text_equal(known->files.items[i]->name, name))
            return known->files.items[i];
    }
    return NULL;
}

static int list_file(void *arg, const char *name, struct error *err)
{
    struct listing *listing = arg;
    const struct stored_snapshot_file *known = known_file(listing, name);
    const struct survey_hint *hint =
        known ? &(struct survey_hint){fs_path("%s/%s", listing->earlier, name), known->checksums}
              : NULL;
    size_t i = listing->count;

    if (text_equal(name, IMAGE) || text_equal(name, SNAPSHOT_MANIFEST))
        return 0;
    if (listing->count++ == FILES_MAX)
        return error_set(err, HUTCH_ERR_INTERNAL, "%s has too many files", listing->folder);
    buf_printf(&listing->names[i], "%s", name);
    listing->files[i].name = buf_text(&listing->names[i]);
    listing->items[i] = &listing->files[i];
    if (survey_file(fs_path("%s/%s", listing->folder, name), listing->chunk_size, hint,
                    &listing->files[i].size, &listing->checksums[i], err) < 0)
        return -1;
    listing->files[i].checksums =
        (struct hutch_bytes){listing->checksums[i].data, listing->checksums[i].size};
    return 0;
}

static uint64_t modified_ns(const struct stat *status)
{
    return (uint64_t)status->st_mtim.tv_sec * 1000000000 + (uint64_t)status->st_mtim.tv_nsec;
}

static int sync_file(void *folder, const char *name, struct error *err)
{
    return fs_sync(fs_path("%s/%s", (char *)folder, name), err);
}

/* The manifest comes last, so a folder that has one has everything. */
static int write_manifest(const char *folder, struct stored_snapshot_manifest manifest,
                          struct error *err)
{
    auto_buf struct buf encoded = {0};
    uint64_t checksum = 0;
    size_t covered;

    manifest.checksum = (struct hutch_bytes){&checksum, sizeof checksum};
    rpc_encode(&encoded, &rpc_type_snapshot_manifest, &manifest);
    covered = encoded.size - sizeof checksum;
    checksum = htole64(XXH3_64bits(encoded.data, covered));
    memcpy(encoded.data + covered, &checksum, sizeof checksum);

    if (fs_each(folder, sync_file, (char *)folder, err) < 0)
        return -1;
    return fs_replace(fs_path("%s/" SNAPSHOT_MANIFEST, folder), encoded.data, encoded.size, 0444,
                      err);
}

int snapshot_seal_after(const char *folder, const char *earlier,
                        struct stored_snapshot_manifest manifest, struct error *err)
{
    auto_with(listing_fini) struct listing listing = {folder, earlier, CHUNK_SIZE_MIN};
    struct stat image;

    while (MAX(manifest.memory_mib, manifest.disk_mib) * MiB / listing.chunk_size > CHUNKS_MAX)
        listing.chunk_size *= 2;
    if (lstat(fs_path("%s/" IMAGE, folder), &image) < 0)
        return error_sys(err, "cannot find %s/" IMAGE, folder);
    listing.known = earlier ? snapshot_read_manifest(earlier, &(struct error){0}) : NULL;
    if (fs_each(folder, list_file, &listing, err) < 0)
        return -1;

    manifest.format = SNAPSHOT_FORMAT;
    manifest.image_size = (uint64_t)image.st_size;
    manifest.image_modified_ns = modified_ns(&image);
    manifest.chunk_size = (uint32_t)listing.chunk_size;
    manifest.files.items = listing.items;
    manifest.files.count = listing.count;
    return write_manifest(folder, manifest, err);
}

int snapshot_seal(const char *folder, struct stored_snapshot_manifest manifest, struct error *err)
{
    return snapshot_seal_after(folder, NULL, manifest, err);
}

int snapshot_publish(const char *draft, const char *folder, struct error *err)
{
    if (rename(draft, folder) < 0)
        return error_sys(err, "cannot publish %s", folder);
    return fs_sync(fs_path("%s/..", folder), err);
}

/* A file that is missing, or is no file, is damage. A failure of the host's is not. */
static int blame(struct error *err)
{
    if (err->errnum == ENOENT || err->errnum == ELOOP || err->errnum == EISDIR ||
        err->code == HUTCH_ERR_TOO_LARGE)
        err->code = HUTCH_ERR_CORRUPT;
    return -1;
}

static int mismatch(const char *folder, const char *name, struct error *err)
{
    return error_set(err, HUTCH_ERR_CORRUPT, "%s/%s does not match its checksums", folder, name);
}

static int read_encoded(const char *folder, struct buf *encoded, struct error *err)
{
    uint64_t checksum;
    size_t covered;

    if (fs_read(fs_path("%s/" SNAPSHOT_MANIFEST, folder), RPC_FRAME_MAX, encoded, err) < 0)
        return blame(err);
    if (encoded->size < sizeof checksum)
        return mismatch(folder, SNAPSHOT_MANIFEST, err);
    covered = encoded->size - sizeof checksum;
    memcpy(&checksum, encoded->data + covered, sizeof checksum);
    return le64toh(checksum) == XXH3_64bits(encoded->data, covered)
               ? 0
               : mismatch(folder, SNAPSHOT_MANIFEST, err);
}

struct stored_snapshot_manifest *snapshot_read_manifest(const char *folder, struct error *err)
{
    auto_value struct stored_snapshot_manifest *manifest = NULL;
    auto_buf struct buf encoded = {0};

    if (read_encoded(folder, &encoded, err) < 0)
        return NULL;
    manifest = rpc_value_parse(&rpc_type_snapshot_manifest, encoded.data, encoded.size, err);
    if (manifest && manifest->format == SNAPSHOT_FORMAT && manifest->files.count <= FILES_MAX &&
        manifest->chunk_size >= CHUNK_SIZE_MIN && manifest->chunk_size <= CHUNK_SIZE_MAX)
        return take_ptr(manifest);
    (void)error_set(err, HUTCH_ERR_INVALID_STATE, "%s has a format that is not known", folder);
    return NULL;
}

static int share_file(const char *from, const char *to, const char *name, struct error *err)
{
    return fs_share(fs_path("%s/%s", from, name), fs_path("%s/%s", to, name), err) < 0 ? blame(err)
                                                                                       : 0;
}

int snapshot_share(const char *from, const char *to, bool memory, struct error *err)
{
    auto_value struct stored_snapshot_manifest *original = snapshot_read_manifest(from, err);
    const struct stored_snapshot_file *kept[FILES_MAX];
    struct stored_snapshot_manifest manifest;

    if (!original)
        return -1;
    if (mkdir(to, 0700) < 0)
        return error_sys(err, "cannot make %s", to);
    manifest = *original;
    manifest.files.items = kept;
    manifest.files.count = 0;
    for (size_t i = 0; i < original->files.count; i++) {
        const struct stored_snapshot_file *file = original->files.items[i];

        if (!memory && (text_equal(file->name, "memory") || text_equal(file->name, "state")))
            continue;
        if (share_file(from, to, file->name, err) < 0)
            return -1;
        kept[manifest.files.count++] = file;
    }
    return share_file(from, to, IMAGE, err) ?: write_manifest(to, manifest, err);
}

static int verify_image(const char *folder, const struct stored_snapshot_manifest *manifest,
                        struct error *err)
{
    const char *path = fs_path("%s/" IMAGE, folder);
    char digest[DIGEST_SIZE];
    struct stat image;

    if (lstat(path, &image) < 0)
        return error_sys(err, "cannot find %s", path);
    if (!S_ISREG(image.st_mode) || (uint64_t)image.st_size != manifest->image_size)
        return mismatch(folder, IMAGE, err);
    if (modified_ns(&image) == manifest->image_modified_ns)
        return 0;
    if (digest_file(path, digest, err) < 0)
        return -1;
    return text_equal(digest, manifest->image_digest) ? 0 : mismatch(folder, IMAGE, err);
}

int snapshot_verify(const char *folder, bool memory, struct error *err)
{
    auto_value struct stored_snapshot_manifest *manifest = snapshot_read_manifest(folder, err);

    if (!manifest)
        return -1;
    for (size_t i = 0; i < manifest->files.count; i++) {
        const struct stored_snapshot_file *wanted = manifest->files.items[i];
        auto_buf struct buf checksums = {0};
        uint64_t size;

        if (!memory && !text_equal(wanted->name, "disk"))
            continue;
        if (survey_file(fs_path("%s/%s", folder, wanted->name), manifest->chunk_size, NULL, &size,
                        &checksums, err) < 0)
            return blame(err);
        if (size != wanted->size || checksums.size != wanted->checksums.size ||
            (checksums.size && memcmp(checksums.data, wanted->checksums.data, checksums.size) != 0))
            return mismatch(folder, wanted->name, err);
    }
    return verify_image(folder, manifest, err) < 0 ? blame(err) : 0;
}

struct census {
    const char *folder;
    uint64_t stamp, bytes;
};

static int count_file(void *arg, const char *name, struct error *err)
{
    struct census *census = arg;
    struct stat status;

    if (lstat(fs_path("%s/%s", census->folder, name), &status) < 0)
        return error_sys(err, "cannot find %s/%s", census->folder, name);
    uint64_t facts[] = {XXH3_64bits(name, strlen(name)), status.st_ino, (uint64_t)status.st_size,
                        modified_ns(&status)};

    census->stamp = XXH3_64bits_withSeed(facts, sizeof facts, census->stamp);
    if (!text_equal(name, IMAGE))
        census->bytes += (uint64_t)status.st_blocks * S_BLKSIZE;
    return 0;
}

int snapshot_stamp(const char *folder, uint64_t *stamp, struct error *err)
{
    auto_buf struct buf boot = {0};
    struct census census = {folder};

    if (fs_read("/proc/sys/kernel/random/boot_id", KiB, &boot, err) < 0 ||
        fs_each(folder, count_file, &census, err) < 0)
        return -1;
    *stamp = XXH3_64bits_withSeed(boot.data, boot.size, census.stamp);
    return 0;
}

int snapshot_measure(const char *folder, uint64_t *bytes, struct error *err)
{
    struct census census = {folder};

    if (fs_each(folder, count_file, &census, err) < 0)
        return -1;
    *bytes = census.bytes;
    return 0;
}
