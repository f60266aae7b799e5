#include "image/bundle.h"

#include "base/arch.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <endian.h>
#include <fcntl.h>
#include <jansson.h>
#include <sys/stat.h>
#include <zstd.h>

#define BLOCK_SIZE (128 * KiB)
#define MANIFEST_MAX (64 * KiB)
#define FILES_MAX 256
#define FILE_SIZE_MAX (16 * GiB)

#define auto_reader auto_with(reader_free)

struct file {
    const char *path, *digest; /* in the manifest */
    json_int_t size;
};

struct bundle {
    int fd;
    json_t *manifest;
    struct file files[FILES_MAX];
    size_t count;
};

static int damaged(const char *what, const char *fault, struct error *err)
{
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                     "it is damaged or cut short (%s: %s); copy or write it again", what,
                     fault ?: "unreadable data");
}

static void reader_free(struct archive **reader)
{
    archive_read_free(*reader);
}

static bool next_is(struct archive *reader, const char *path, int64_t *size)
{
    struct archive_entry *entry;

    if (archive_read_next_header(reader, &entry) != ARCHIVE_OK)
        return false;
    *size = archive_entry_size(entry);
    return archive_entry_filetype(entry) == AE_IFREG &&
           text_equal(archive_entry_pathname(entry), path);
}

/* Leaves the reader at the manifest's contents. */
static int start(struct archive **reader, int fd, struct error *err)
{
    uint32_t magic = 0;
    int64_t size;

    *reader = mem_check(archive_read_new());
    archive_read_support_filter_zstd(*reader);
    archive_read_support_format_tar(*reader);
    if (pread(fd, &magic, sizeof magic, 0) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return error_path(err, "cannot read it");
    if (archive_read_open_fd(*reader, fd, BLOCK_SIZE) == ARCHIVE_OK &&
        next_is(*reader, BUNDLE_MANIFEST, &size) && size <= (int64_t)MANIFEST_MAX)
        return 0;
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                     "it is not a bundle%s; `hutch setup --write-bundle` makes one",
                     le32toh(magic) == ZSTD_MAGICNUMBER ? ", or its start is damaged" : "");
}

static bool has_a_place(const char *path)
{
    static const char *const folders[] = {KERNEL_FOLDER "/", KERNEL_FOLDER "/" KERNEL_MODULES "/",
                                          BUNDLE_IMAGES "/"};

    for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
        if (text_starts(path, folders[i]) && text_is_name(path + strlen(folders[i])))
            return true;
    }
    return false;
}

static int list_files(struct bundle *bundle, json_t *files, struct error *err)
{
    if (json_array_size(files) > FILES_MAX)
        return damaged(BUNDLE_MANIFEST, "too many files", err);
    for (; bundle->count < json_array_size(files); bundle->count++) {
        struct file *file = &bundle->files[bundle->count];

        if (json_unpack(json_array_get(files, bundle->count), "{s:s, s:I, s:s}", "path",
                        &file->path, "size", &file->size, "sha256", &file->digest) < 0 ||
            (uint64_t)file->size > FILE_SIZE_MAX)
            return damaged(BUNDLE_MANIFEST, "a file is wrongly described", err);
        if (!has_a_place(file->path) || bundle_digest(bundle, file->path))
            return damaged(file->path, "it has no place in a bundle", err);
    }
    if (!bundle_digest(bundle, KERNEL_FOLDER "/" KERNEL_DESCRIPTION) ||
        !bundle_digest(bundle, KERNEL_FOLDER "/" KERNEL_FILE))
        return damaged(BUNDLE_MANIFEST, "it lists no kernel", err);
    return 0;
}

static int read_manifest(struct bundle *bundle, struct archive *reader, struct error *err)
{
    char text[MANIFEST_MAX];
    la_ssize_t size = archive_read_data(reader, text, sizeof text);
    const char *architecture;
    json_error_t fault;
    json_t *files;
    int version;

    if (size < 0)
        return damaged(BUNDLE_MANIFEST, archive_error_string(reader), err);
    bundle->manifest = json_loadb(text, (size_t)size, JSON_REJECT_DUPLICATES, &fault);
    if (!bundle->manifest ||
        json_unpack_ex(bundle->manifest, &fault, 0, "{s:i}", "version", &version) < 0)
        return damaged(BUNDLE_MANIFEST, fault.text, err);
    if (version != BUNDLE_VERSION)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "it has format %d, but this hutch reads format %d; upgrade hutch", version,
                         BUNDLE_VERSION);
    if (json_unpack_ex(bundle->manifest, &fault, 0, "{s:s, s:o}", "architecture", &architecture,
                       "files", &files) < 0)
        return damaged(BUNDLE_MANIFEST, fault.text, err);
    if (!text_equal(architecture, arch.debian))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it is for %s, but this host is %s",
                         architecture, arch.debian);
    return list_files(bundle, files, err);
}

/* Copies the next member to `out`, unless that is -1. */
static int check_file(struct archive *reader, const struct file *file, int out, struct error *err)
{
    char block[BLOCK_SIZE], digest[DIGEST_SIZE];
    struct evp_md_ctx_st *sum;
    la_ssize_t got;
    int64_t size;

    if (!next_is(reader, file->path, &size) || size != file->size)
        return damaged(file->path, archive_error_string(reader) ?: "it is not as listed", err);
    sum = digest_begin();
    while ((got = archive_read_data(reader, block, sizeof block)) > 0) {
        digest_add(sum, block, (size_t)got);
        if (out >= 0 && fs_write_all(out, block, (size_t)got, err) < 0)
            break;
    }
    digest_end(sum, digest);
    if (got > 0)
        return error_wrap(err, "cannot unpack %s", file->path);
    if (got < 0)
        return damaged(file->path, archive_error_string(reader), err);
    return text_equal(digest, file->digest) ? 0 : damaged(file->path, "wrong SHA-256", err);
}

static int check_all(struct bundle *bundle, struct error *err)
{
    auto_reader struct archive *reader = NULL;
    struct archive_entry *entry;

    if (start(&reader, bundle->fd, err) < 0 || read_manifest(bundle, reader, err) < 0)
        return -1;
    for (size_t i = 0; i < bundle->count; i++) {
        if (check_file(reader, &bundle->files[i], -1, err) < 0)
            return -1;
    }
    if (archive_read_next_header(reader, &entry) != ARCHIVE_EOF)
        return damaged("at its end", archive_error_string(reader) ?: "an unlisted file", err);
    return 0;
}

struct bundle *bundle_open(const char *path, struct error *err)
{
    auto_bundle struct bundle *bundle = mem_new(struct bundle);
    struct stat status;

    bundle->fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (bundle->fd < 0 || fstat(bundle->fd, &status) < 0)
        (void)error_path(err, "cannot open it");
    else if (!S_ISREG(status.st_mode))
        (void)error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it is not a regular file");
    else if (check_all(bundle, err) == 0)
        return take_ptr(bundle);
    return NULL;
}

void bundle_release(struct bundle **bundle)
{
    if (!*bundle)
        return;
    fd_close(&(*bundle)->fd);
    json_decref((*bundle)->manifest);
    free(take_ptr(*bundle));
}

const char *bundle_digest(const struct bundle *bundle, const char *path)
{
    for (size_t i = 0; i < bundle->count; i++) {
        if (text_equal(bundle->files[i].path, path))
            return bundle->files[i].digest;
    }
    return NULL;
}

uint64_t bundle_size(const struct bundle *bundle)
{
    uint64_t size = 0;

    for (size_t i = 0; i < bundle->count; i++)
        size += (uint64_t)bundle->files[i].size;
    return size;
}

static int unpack_file(struct archive *reader, const struct file *file, const char *folder,
                       struct error *err)
{
    const char *path = fs_path("%s/%s", folder, file->path);
    auto_close int out = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);

    if (out < 0)
        return error_sys(err, "cannot make %s", path);
    if (check_file(reader, file, out, err) < 0)
        return -1;
    return fsync(out) < 0 ? error_sys(err, "cannot write %s", path) : 0;
}

int bundle_unpack(const struct bundle *bundle, const char *folder, struct error *err)
{
    const char *modules = fs_path("%s/" KERNEL_FOLDER "/" KERNEL_MODULES, folder);
    auto_reader struct archive *reader = NULL;

    if (start(&reader, bundle->fd, err) < 0 || fs_make_dirs(modules, 0755, err) < 0 ||
        fs_make_dirs(fs_path("%s/" BUNDLE_IMAGES, folder), 0755, err) < 0)
        return -1;
    for (size_t i = 0; i < bundle->count; i++) {
        if (unpack_file(reader, &bundle->files[i], folder, err) < 0)
            return -1;
    }
    return fs_sync(modules, err);
}
