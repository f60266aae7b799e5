#include "image/unpack.h"

#include "base/mem.h"
#include "base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#define BLOCK_SIZE (64 * KiB)
#define MEMBER_MAX GiB

#define auto_reader auto_with(reader_free)

static struct archive *reader_new(int (*support_format)(struct archive *))
{
    struct archive *reader = mem_check(archive_read_new());

    archive_read_support_filter_all(reader);
    support_format(reader);
    return reader;
}

static void reader_free(struct archive **reader)
{
    archive_read_free(*reader);
}

static int reader_error(struct archive *reader, struct error *err)
{
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it is damaged or cut short (%s)",
                     archive_error_string(reader) ?: "unreadable data");
}

static int read_member(struct archive *reader, struct buf *out, struct error *err)
{
    for (;;) {
        la_ssize_t got = archive_read_data(reader, buf_reserve(out, BLOCK_SIZE), BLOCK_SIZE);

        if (got <= 0)
            return got == 0 ? 0 : reader_error(reader, err);
        out->size += (size_t)got;
        if (out->size > MEMBER_MAX)
            return error_set(err, HUTCH_ERR_TOO_LARGE, "it holds a file of over %llu MiB",
                             MEMBER_MAX / MiB);
    }
}

int unpack_bytes(const void *data, size_t size, struct buf *out, struct error *err)
{
    auto_reader struct archive *reader = reader_new(archive_read_support_format_raw);
    struct archive_entry *entry;

    if (archive_read_open_memory(reader, data, size) != ARCHIVE_OK ||
        archive_read_next_header(reader, &entry) != ARCHIVE_OK)
        return reader_error(reader, err);
    return read_member(reader, out, err);
}

/* A package is an ar archive, one of whose members is a compressed tar archive of the files. */
static int read_payload(int fd, struct buf *payload, struct error *err)
{
    auto_reader struct archive *reader = reader_new(archive_read_support_format_ar);
    struct archive_entry *entry;

    if (archive_read_open_fd(reader, fd, BLOCK_SIZE) == ARCHIVE_OK) {
        while (archive_read_next_header(reader, &entry) == ARCHIVE_OK) {
            if (text_starts(archive_entry_pathname(entry) ?: "", "data.tar"))
                return read_member(reader, payload, err);
        }
    }
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it is not a Debian package");
}

int unpack_tar(const struct buf *tar, unpack_visit_fn *visit, void *arg, struct error *err)
{
    auto_reader struct archive *reader = reader_new(archive_read_support_format_tar);
    struct archive_entry *entry;
    int status;

    if (archive_read_open_memory(reader, tar->data, tar->size) != ARCHIVE_OK)
        return reader_error(reader, err);

    while ((status = archive_read_next_header(reader, &entry)) == ARCHIVE_OK) {
        const char *path = archive_entry_pathname(entry);
        auto_buf struct buf contents = {0};

        if (!path || archive_entry_filetype(entry) != AE_IFREG)
            continue;
        if (read_member(reader, &contents, err) < 0 ||
            visit(arg, text_starts(path, "./") ? path + 2 : path, &contents, err) < 0)
            return -1;
    }
    return status == ARCHIVE_EOF ? 0 : reader_error(reader, err);
}

int unpack_deb(const char *deb, unpack_visit_fn *visit, void *arg, struct error *err)
{
    auto_close int fd = open(deb, O_RDONLY | O_CLOEXEC);
    auto_buf struct buf payload = {0};

    if (fd < 0)
        return error_path(err, "cannot open it");
    return read_payload(fd, &payload, err) ?: unpack_tar(&payload, visit, arg, err);
}
