#include "builder/furniture.h"

#include "base/mem.h"
#include "base/text.h"

#include <archive_entry.h>
#include <fnmatch.h>

#define BLOCK_SIZE (64 * KiB)
#define BUNDLE_SIZE_MAX (16 * MiB)

#define is_among(text, patterns) matches_any(text, patterns, ARRAY_SIZE(patterns))

static const char *const dropped[] = {"./etc/hutch/", "./etc/hutch/ca.pem"};

/* Every sandbox gets its own. */
static const char *const emptied[] = {"./etc/hostname", "./etc/hosts", "./etc/resolv.conf"};

/* Their times say when the sandbox was made, and would give every build another id. */
static const char *const timeless[] = {"./dev/", "./etc/", "./proc/", "./sys/"};

static const char *const trust_stores[] = {"./etc/*", "./usr/*/ca-certificates/*",
                                           "./var/lib/ca-certificates/*"};

/* The targets of links there: the agent's, and those that update-ca-certificates adds. */
static const char *const authority_files[] = {"/etc/hutch/ca.pem", "*/hutch.crt", "hutch.pem"};

struct filter {
    struct archive *in, *out;
    const char *authority;
    struct archive_entry *header;
    struct error *err;
    char block[BLOCK_SIZE];
};

static bool matches_any(const char *text, const char *const *patterns, size_t count)
{
    for (size_t i = 0; text && i < count; i++) {
        if (fnmatch(patterns[i], text, 0) == 0)
            return true;
    }
    return false;
}

static int broken(const struct filter *filter, struct archive *archive)
{
    return error_set(filter->err, HUTCH_ERR_INVALID_ARGUMENT, "cannot pass on the root: %s",
                     archive_error_string(archive) ?: "its archive is cut short");
}

static int write_header(const struct filter *filter)
{
    if (archive_write_header(filter->out, filter->header) < ARCHIVE_WARN)
        return broken(filter, filter->out);
    return 0;
}

static int write_data(const struct filter *filter, const void *data, size_t size)
{
    if (size > 0 && archive_write_data(filter->out, data, size) != (la_ssize_t)size)
        return broken(filter, filter->out);
    return 0;
}

/* Appends the entry's contents to `whole` or, without that, passes them on. */
static int read_data(struct filter *filter, struct buf *whole)
{
    for (la_ssize_t size; (size = archive_read_data(filter->in, filter->block, BLOCK_SIZE));) {
        if (size < 0)
            return broken(filter, filter->in);
        if (whole && whole->size <= BUNDLE_SIZE_MAX)
            buf_append(whole, filter->block, (size_t)size);
        else if (write_data(filter, filter->block, (size_t)size) < 0)
            return -1;
    }
    return 0;
}

/* The agent puts an empty line ahead of what it appends. */
static bool cut_out(struct buf *text, const char *authority)
{
    uint8_t *start = memmem(text->data, text->size, authority, strlen(authority)), *end;

    if (!start)
        return false;
    end = start + strlen(authority);
    if (start - text->data >= 2 && start[-1] == '\n' && start[-2] == '\n')
        start--;
    memmove(start, end, text->size - (size_t)(end - text->data));
    text->size -= (size_t)(end - start);
    return true;
}

static int pass_bundle(struct filter *filter)
{
    auto_buf struct buf text = {0};

    if (read_data(filter, &text) < 0)
        return -1;
    while (text.size > 0 && cut_out(&text, filter->authority))
        continue;
    if (text.size == 0)
        return 0;
    archive_entry_set_size(filter->header, (la_int64_t)text.size);
    return write_header(filter) ?: write_data(filter, text.data, text.size);
}

static int pass_entry(struct filter *filter)
{
    struct archive_entry *header = filter->header;
    const char *path = archive_entry_pathname(header);
    la_int64_t size = archive_entry_size(header);
    bool is_trust = is_among(path, trust_stores);

    if (is_among(path, dropped) ||
        (is_trust && is_among(archive_entry_symlink(header), authority_files)))
        return 0;
    if (is_among(path, emptied) || is_among(path, timeless)) {
        archive_entry_set_mtime(header, 0, 0);
        archive_entry_set_size(header, 0);
        return write_header(filter);
    }
    if (is_trust && size > 0 && (uint64_t)size <= BUNDLE_SIZE_MAX)
        return pass_bundle(filter);
    return write_header(filter) ?: read_data(filter, NULL);
}

int furniture_remove(struct archive *in, struct ration *ration, struct archive *out,
                     const char *authority, struct error *err)
{
    auto_free struct filter *filter = mem_new(struct filter);
    int status;

    *filter = (struct filter){in, out, authority, .err = err};
    /* A name that is not ASCII earns a warning, and is then taken as bytes. */
    while ((status = ration_next_header(ration, in, &filter->header)) == ARCHIVE_OK ||
           status == ARCHIVE_WARN) {
        if (pass_entry(filter) < 0)
            return -1;
        if (archive_read_data_skip(in) != ARCHIVE_OK)
            return broken(filter, in);
    }
    return status == ARCHIVE_EOF ? 0 : broken(filter, in);
}
