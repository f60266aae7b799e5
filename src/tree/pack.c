#include "tree/pack.h"

#include "base/fs.h"
#include "base/mem.h"
#include "tree/walk.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#define BLOCK_SIZE (64 * KiB)

struct packer {
    const struct pack_options *options;
    struct hutch_file_tally *tally;
    struct archive *archive;
    struct archive_entry *header;
    struct archive_entry_linkresolver *links;
    char block[BLOCK_SIZE], xattr_names[XATTR_LIST_MAX];
};

static int cannot_pack(const struct packer *packer, const char *path, struct error *err)
{
    return error_set(err, HUTCH_ERR_INTERNAL, "cannot pack %s: %s", path,
                     archive_error_string(packer->archive) ?: "the archive cannot hold it");
}

static int add_xattrs(struct packer *packer, const struct walk_entry *entry, struct error *err)
{
    char *names = packer->xattr_names;
    ssize_t size = (entry->follow ? listxattr : llistxattr)(entry->path, names, XATTR_LIST_MAX);

    if (size < 0 && errno != ENOTSUP && errno != ENOENT)
        return error_path(err, "cannot read the attributes of %s", entry->path);
    for (ssize_t at = 0; at < size; at += (ssize_t)strlen(names + at) + 1) {
        ssize_t length = (entry->follow ? getxattr : lgetxattr)(entry->path, names + at,
                                                                packer->block, BLOCK_SIZE);

        if (length >= 0)
            archive_entry_xattr_add_entry(packer->header, names + at, packer->block,
                                          (size_t)length);
        else if (errno != ENODATA && errno != ENOENT)
            return error_path(err, "cannot read the attributes of %s", entry->path);
    }
    return 0;
}

static int write_header(struct packer *packer, const struct walk_entry *entry,
                        const struct stat *status, const char *target, struct error *err)
{
    const char *top = *entry->below || S_ISDIR(status->st_mode) ? "." : basename(entry->path);
    auto_free char *name = mem_printf("%s%s", packer->options->name ?: top, entry->below);
    struct archive_entry *header = archive_entry_clear(packer->header), *deferred;

    archive_entry_copy_stat(header, status);
    archive_entry_unset_atime(header);
    archive_entry_unset_ctime(header);
    archive_entry_copy_pathname(header, name);
    archive_entry_copy_symlink(header, target);
    if (packer->options->xattrs && add_xattrs(packer, entry, err) < 0)
        return -1;
    archive_entry_linkify(packer->links, &header, &deferred);
    if (archive_write_header(packer->archive, header) < ARCHIVE_WARN)
        return cannot_pack(packer, entry->path, err);
    packer->tally->entries++;
    return 0;
}

/* What a file gains after its header is written is left out. */
static int write_contents(struct packer *packer, int fd, const char *path, struct error *err)
{
    for (la_int64_t left = archive_entry_size(packer->header); left > 0;) {
        ssize_t size = read(fd, packer->block, MIN((uint64_t)left, BLOCK_SIZE));

        if (size < 0)
            return error_path(err, "cannot read %s", path);
        if (size == 0)
            return error_set(err, HUTCH_ERR_BUSY, "%s shrank while it was being read", path);
        if (archive_write_data(packer->archive, packer->block, (size_t)size) != size)
            return cannot_pack(packer, path, err);
        packer->tally->bytes += (uint64_t)size;
        left -= size;
    }
    return 0;
}

static int cannot_read(const struct walk_entry *entry, struct error *err)
{
    return errno == ENOENT && *entry->below ? 0 : error_path(err, "cannot read %s", entry->path);
}

static int pack_file(struct packer *packer, const struct walk_entry *entry, struct error *err)
{
    auto_close int fd = walk_open(entry, O_RDONLY);
    struct stat status;

    /* The header describes what was opened, in case the name has just been given to another. */
    if (fd < 0 || fstat(fd, &status) < 0)
        return cannot_read(entry, err);
    if (write_header(packer, entry, &status, NULL, err) < 0)
        return -1;
    return write_contents(packer, fd, entry->path, err);
}

static int pack_link(struct packer *packer, const struct walk_entry *entry, struct error *err)
{
    ssize_t size = readlinkat(entry->parent, entry->name, packer->block, BLOCK_SIZE - 1);

    if (size < 0)
        return cannot_read(entry, err);
    packer->block[size] = '\0';
    return write_header(packer, entry, &entry->status, packer->block, err);
}

static int pack_entry(void *arg, const struct walk_entry *entry, struct error *err)
{
    struct packer *packer = arg;

    switch (entry->status.st_mode & S_IFMT) {
    case S_IFREG:
        return pack_file(packer, entry, err);
    case S_IFLNK:
        return pack_link(packer, entry, err);
    case S_IFSOCK:
        packer->tally->skipped++;
        return 0;
    default:
        if (write_header(packer, entry, &entry->status, NULL, err) < 0)
            return -1;
        return !(packer->options->one_file_system && *entry->below && walk_is_mount_point(entry));
    }
}

static int write_archive(struct packer *packer, const char *path, int fd, struct error *err)
{
    const struct walk walk = {pack_entry, packer, packer->options->follow};
    struct archive *archive = packer->archive;

    /* Names are bytes, and SCHILY's is the form of attributes that every tar reads. */
    if (archive_write_set_format_pax(archive) != ARCHIVE_OK ||
        archive_write_set_options(archive, "hdrcharset=BINARY,xattrheader=SCHILY") != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(archive, BLOCK_SIZE) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(archive, 1) != ARCHIVE_OK ||
        archive_write_open_fd(archive, fd) != ARCHIVE_OK)
        return cannot_pack(packer, path, err);
    archive_entry_linkresolver_set_strategy(packer->links, archive_format(archive));
    if (walk_tree(&walk, path, err) < 0)
        return -1;
    return archive_write_close(archive) == ARCHIVE_OK ? 0 : cannot_pack(packer, path, err);
}

int pack_tree(const char *path, int fd, const struct pack_options *options,
              struct hutch_file_tally *tally, struct error *err)
{
    auto_free struct packer *packer = mem_new(struct packer);
    int result;

    packer->options = options;
    packer->tally = tally;
    packer->archive = mem_check(archive_write_new());
    packer->header = mem_check(archive_entry_new());
    packer->links = mem_check(archive_entry_linkresolver_new());
    result = write_archive(packer, path, fd, err);
    /* Otherwise freeing it would fill up the last file with zeros, and mark the end. */
    if (result < 0)
        archive_write_fail(packer->archive);
    archive_write_free(packer->archive);
    archive_entry_free(packer->header);
    archive_entry_linkresolver_free(packer->links);
    return result;
}
