#include "image/bundle.h"

#include "base/arch.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "image/image.h"
#include "image/publish.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <jansson.h>
#include <sys/stat.h>

#define BLOCK_SIZE (128 * KiB)

struct contents {
    const char *state_dir, *folder; /* the folder that is being listed, within the first */
    json_t *files;                  /* as the manifest has them */
    json_t *sources;                /* where each is on this host */
};

/* `expected` may be NULL. */
static int list_file(struct contents *contents, const char *path, const char *source,
                     const char *expected, struct error *err)
{
    char digest[DIGEST_SIZE];
    struct stat status;

    if (stat(source, &status) < 0)
        return error_sys(err, "cannot look at %s", source);
    if (!S_ISREG(status.st_mode))
        return 0;
    if (digest_file(source, digest, err) < 0)
        return -1;
    if (expected && !text_equal(digest, expected))
        return error_set(err, HUTCH_ERR_INTERNAL, "%s is damaged; remove it to have it made again",
                         source);
    json_array_append_new(contents->files, json_pack("{s:s, s:I, s:s}", "path", path, "size",
                                                     (json_int_t)status.st_size, "sha256", digest));
    json_array_append_new(contents->sources, json_string_nocheck(source));
    return 0;
}

static int list_part(void *arg, const char *name, struct error *err)
{
    struct contents *contents = arg;
    const char *path = fs_path("%s/%s", contents->folder, name);

    if (!text_is_name(name))
        return 0;
    return list_file(contents, path, fs_path("%s/%s", contents->state_dir, path), NULL, err);
}

static int list_folder(struct contents *contents, const char *folder, struct error *err)
{
    contents->folder = folder;
    return fs_each(fs_path("%s/%s", contents->state_dir, folder), list_part, contents, err);
}

static int list_all(struct contents *contents, const struct stock *const *images, struct error *err)
{
    if (list_folder(contents, KERNEL_FOLDER, err) < 0 ||
        list_folder(contents, KERNEL_FOLDER "/" KERNEL_MODULES, err) < 0)
        return -1;
    for (; *images; images++) {
        const char *name = (*images)->name;
        auto_image struct image *image = image_find(contents->state_dir, NULL, name, err);

        if (!image ||
            list_file(contents, fs_path(BUNDLE_IMAGE, name), image->path, image->digest, err) < 0)
            return -1;
    }
    return 0;
}

static void writer_free(struct archive **writer)
{
    archive_write_free(*writer);
}

static int writer_error(struct archive *writer, struct error *err)
{
    return error_set(err, HUTCH_ERR_INTERNAL, "%s",
                     archive_errno(writer) > 0 ? strerror(archive_errno(writer))
                                               : archive_error_string(writer));
}

/* With no owner and no time, so that the same files always give the same bundle. */
static int write_header(struct archive *writer, const char *path, int64_t size, struct error *err)
{
    struct archive_entry *entry = mem_check(archive_entry_new());
    int status;

    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, AE_IFREG | 0444);
    archive_entry_set_size(entry, size);
    status = archive_write_header(writer, entry);
    archive_entry_free(entry);
    return status == ARCHIVE_OK ? 0 : writer_error(writer, err);
}

static int write_manifest(struct archive *writer, json_t *files, struct error *err)
{
    json_auto_t *manifest = mem_check(json_pack("{s:i, s:s, s:O}", "version", BUNDLE_VERSION,
                                                "architecture", arch.debian, "files", files));
    auto_free char *text = mem_check(json_dumps(manifest, JSON_INDENT(2)));

    if (write_header(writer, BUNDLE_MANIFEST, (int64_t)strlen(text), err) < 0)
        return -1;
    return archive_write_data(writer, text, strlen(text)) < 0 ? writer_error(writer, err) : 0;
}

static int write_file(struct archive *writer, const json_t *file, const char *source,
                      struct error *err)
{
    auto_close int fd = open(source, O_RDONLY | O_CLOEXEC);
    char block[BLOCK_SIZE];
    ssize_t got;

    if (fd < 0)
        return error_sys(err, "cannot open %s", source);
    if (write_header(writer, json_string_value(json_object_get(file, "path")),
                     json_integer_value(json_object_get(file, "size")), err) < 0)
        return -1;
    while ((got = TEMP_FAILURE_RETRY(read(fd, block, sizeof block))) > 0) {
        if (archive_write_data(writer, block, (size_t)got) < 0)
            return writer_error(writer, err);
    }
    return got < 0 ? error_sys(err, "cannot read %s", source) : 0;
}

static int write_all(const struct contents *contents, int fd, struct error *err)
{
    auto_with(writer_free) struct archive *writer = mem_check(archive_write_new());

    if (archive_write_set_format_pax_restricted(writer) != ARCHIVE_OK ||
        archive_write_add_filter_zstd(writer) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(writer, 1) != ARCHIVE_OK ||
        archive_write_open_fd(writer, fd) != ARCHIVE_OK)
        return writer_error(writer, err);
    if (write_manifest(writer, contents->files, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(contents->files); i++) {
        if (write_file(writer, json_array_get(contents->files, i),
                       json_string_value(json_array_get(contents->sources, i)), err) < 0)
            return -1;
    }
    return archive_write_close(writer) == ARCHIVE_OK ? 0 : writer_error(writer, err);
}

int bundle_write(const char *path, const char *state_dir, const struct stock *const *images,
                 struct error *err)
{
    json_auto_t *files = json_array();
    json_auto_t *sources = json_array();
    struct contents contents = {state_dir, .files = files, .sources = sources};
    const char *draft = fs_path("%s.partial", path);
    auto_close int fd = -1;
    struct stat status;

    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it exists, and is not a regular file");
    unlink(draft);
    fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0)
        return error_path(err, "cannot make %s", draft);
    if (list_all(&contents, images, err) == 0 && write_all(&contents, fd, err) == 0 &&
        publish(draft, path, err) == 0)
        return 0;
    unlink(draft);
    return -1;
}
