/*
 * Two readers are stacked: one undoes the compression, and one parses tar. What passes between them
 * is hashed, and counted against the budget.
 *
 * Names are bytes. In the C locale libarchive warns that it cannot convert one that is not ASCII,
 * and leaves it as it is; in a UTF-8 locale it would normalise it.
 */
#include "unpacker/layer.h"

#include "base/gunzip.h"
#include "base/mem.h"
#include "base/text.h"
#include "image/oci.h"
#include "unpacker/erofs.h"

#include <archive.h>
#include <archive_entry.h>
#include <limits.h>
#include <sys/socket.h>

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"
#define TAR_BLOCK_SIZE 512
#define ENTRY_COST 256 /* so many bytes of links' targets and attributes count as an entry */

#define invalid(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

struct reading {
    struct tree *tree;
    int fd;             /* the source; or, if it is -1, */
    struct extent rest; /* this */

    struct gunzip gunzip;
    struct archive *expander, *tar;
    struct evp_md_ctx_st *hash;
    uint64_t expanded, stored;
    bool begun, drained, padded;
    struct error failure; /* of a callback, which libarchive would not pass on */
    uint8_t packed[SPOOL_BLOCK_SIZE], inflated[SPOOL_BLOCK_SIZE], plain[SPOOL_BLOCK_SIZE];
    uint8_t contents[SPOOL_BLOCK_SIZE];
};

static int damaged(struct reading *reading, struct archive *reader, struct error *err)
{
    if (!reading->failure.code)
        (void)invalid(&reading->failure, "it is cut short, damaged or no tar archive (%s)",
                      archive_error_string(reader) ?: "unreadable data");
    *err = reading->failure;
    return -1;
}

static ssize_t read_source(struct reading *reading)
{
    ssize_t got;

    if (reading->fd < 0)
        return spool_take(reading->tree->spool, &reading->rest, reading->packed, SPOOL_BLOCK_SIZE,
                          &reading->failure);
    got = recv(reading->fd, reading->packed, SPOOL_BLOCK_SIZE, MSG_WAITALL);
    return got < 0 ? error_sys(&reading->failure, "cannot receive it") : got;
}

static ssize_t read_gzip(struct reading *reading)
{
    struct gunzip *gunzip = &reading->gunzip;
    ssize_t got;

    while ((got = gunzip_run(gunzip, reading->inflated, SPOOL_BLOCK_SIZE, &reading->failure)) ==
           0) {
        got = read_source(reading);
        if (got == 0 && !gunzip->whole)
            return invalid(&reading->failure, "its gzip data is cut short");
        if (got <= 0)
            break;
        gunzip->stream.next_in = reading->packed;
        gunzip->stream.avail_in = (uInt)got;
    }
    return got;
}

static la_ssize_t read_packed(struct archive *reader, void *arg, const void **data)
{
    struct reading *reading = arg;

    if (!reading->gunzip.started) {
        ssize_t got = read_source(reading);
        bool first = !reading->begun;

        reading->begun = true;
        *data = reading->packed;
        if (!first || got < 0 || !gunzip_recognizes(reading->packed, (size_t)got))
            return got;
        reading->gunzip.stream = (z_stream){.next_in = reading->packed, .avail_in = (uInt)got};
    }
    *data = reading->inflated;
    return read_gzip(reading);
}

static la_ssize_t read_plain(struct archive *reader, void *arg, const void **data)
{
    struct reading *reading = arg;
    la_ssize_t got = reading->drained
                         ? 0
                         : archive_read_data(reading->expander, reading->plain, SPOOL_BLOCK_SIZE);

    *data = reading->plain;
    if (got < 0)
        return damaged(reading, reading->expander, &reading->failure);
    reading->drained = got == 0;
    reading->expanded += (size_t)got;
    if (reading->hash)
        digest_add(reading->hash, reading->plain, (size_t)got);
    return tree_charge(reading->tree, (size_t)got, 0, &reading->failure) ?: got;
}

/* Some tools end a layer with the last byte of its last file, and Docker accepts that. */
static la_ssize_t read_padded(struct archive *reader, void *arg, const void **data)
{
    static const uint8_t zeros[TAR_BLOCK_SIZE];
    struct reading *reading = arg;
    la_ssize_t got = read_plain(reader, arg, data);

    if (got != 0 || reading->padded)
        return got;
    reading->padded = true;
    *data = zeros;
    return (la_ssize_t)(-reading->expanded % TAR_BLOCK_SIZE);
}

/* Fails if the padding has had to stand in for real bytes, up to this offset. */
static int check_received(const struct reading *reading, la_int64_t offset, struct error *err)
{
    return (uint64_t)offset > reading->expanded ? invalid(err, "it is cut short") : 0;
}

static int open_readers(struct reading *reading, struct error *err)
{
    struct archive *expander = reading->expander = mem_check(archive_read_new());
    struct archive *tar = reading->tar = mem_check(archive_read_new());
    struct archive_entry *whole;
    int status;

    archive_read_support_filter_zstd(expander);
    archive_read_support_filter_xz(expander);
    archive_read_support_filter_bzip2(expander);
    archive_read_support_format_raw(expander);
    archive_read_support_format_empty(expander);
    archive_read_support_format_tar(tar);
    archive_read_support_format_empty(tar);

    if (archive_read_open(expander, reading, NULL, read_packed, NULL) != ARCHIVE_OK ||
        (status = archive_read_next_header(expander, &whole)) < 0)
        return damaged(reading, expander, err);
    reading->drained = status == ARCHIVE_EOF;
    if (archive_read_open(tar, reading, NULL, read_padded, NULL) != ARCHIVE_OK)
        return damaged(reading, tar, err);
    return 0;
}

static int store_contents(struct reading *reading, struct archive_entry *entry, struct node *node,
                          struct error *err)
{
    struct spool *spool = reading->tree->spool;
    la_int64_t start = archive_filter_bytes(reading->tar, 0), size = archive_entry_size(entry);
    bool sparse = archive_entry_sparse_count(entry) > 0;

    node->contents = (struct extent){spool->size, (uint64_t)size};
    for (la_int64_t left = size, got; left > 0; left -= got) {
        got = archive_read_data(reading->tar, reading->contents,
                                MIN(left, (la_int64_t)SPOOL_BLOCK_SIZE));
        if (got < 0)
            return damaged(reading, reading->tar, err);
        /* libarchive fills in every hole but the one at the end. */
        if (got == 0) {
            got = MIN(left, (la_int64_t)SPOOL_BLOCK_SIZE);
            memset(reading->contents, 0, (size_t)got);
            sparse = true;
        }
        /* Holes take no room in the archive, so they have not been counted. */
        reading->stored += (size_t)got;
        if (reading->stored > reading->expanded) {
            if (tree_charge(reading->tree, reading->stored - reading->expanded, 0, err) < 0)
                return -1;
            reading->stored = reading->expanded;
        }
        if (spool_append(spool, reading->contents, (size_t)got, err) < 0)
            return -1;
    }
    return sparse ? 0 : check_received(reading, start + size, err);
}

static int store_attributes(struct tree *tree, struct archive_entry *entry, struct node *node,
                            struct error *err)
{
    const void *value;
    const char *name;
    size_t size;

    if ((uint64_t)archive_entry_uid(entry) >= UINT32_MAX ||
        (uint64_t)archive_entry_gid(entry) >= UINT32_MAX)
        return invalid(err, "its owner or group is out of range");
    if ((S_ISCHR(node->mode) || S_ISBLK(node->mode)) &&
        (archive_entry_rdevmajor(entry) > EROFS_MAJOR_MAX ||
         archive_entry_rdevminor(entry) > EROFS_MINOR_MAX))
        return invalid(err, "its device number is out of range");
    node->uid = (uint32_t)archive_entry_uid(entry);
    node->gid = (uint32_t)archive_entry_gid(entry);
    node->mode =
        (node->mode & S_IFMT) | (S_ISLNK(node->mode) ? 0777 : archive_entry_perm(entry) & ALLPERMS);
    node->modified = (struct timespec){archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    node->major = archive_entry_rdevmajor(entry);
    node->minor = archive_entry_rdevminor(entry);

    buf_fini(&node->xattrs);
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
        /* The first would steer the guest's overlay, and the second is another host's business. */
        if (!text_starts(name, "trusted.overlay.") && !text_equal(name, "security.selinux") &&
            erofs_add_xattr(&node->xattrs, name, value, size, err) < 0)
            return -1;
    }
    return tree_charge(tree, 0, node->xattrs.capacity / ENTRY_COST, err);
}

static int add_hard_link(struct tree *tree, struct node *folder, const char *name,
                         const char *target, struct error *err)
{
    struct node *node = tree_find(tree, target, false);

    if (!node || S_ISDIR(node->mode))
        return invalid(err, "it is a hard link to '%.100s', which is no file in the image", target);
    tree_link(tree, folder, name, node);
    return 0;
}

static int add_node(struct reading *reading, struct archive_entry *entry, struct node *folder,
                    const char *name, struct error *err)
{
    const char *target = archive_entry_symlink(entry) ?: "";
    mode_t type = archive_entry_filetype(entry);
    struct tree *tree = reading->tree;
    struct node *node;

    if (!S_ISREG(type) && !S_ISDIR(type) && !S_ISLNK(type) && !S_ISCHR(type) && !S_ISBLK(type) &&
        !S_ISFIFO(type))
        return invalid(err, "it is no known kind of file");
    if (S_ISLNK(type) && (!target[0] || strlen(target) >= PATH_MAX))
        return invalid(err, "its target is empty or too long");
    node = tree_make(tree, folder, name, type, err);
    if (!node || store_attributes(tree, entry, node, err) < 0)
        return -1;
    if (S_ISLNK(type)) {
        node->target = mem_strdup(target);
        return tree_charge(tree, 0, strlen(target) / ENTRY_COST, err);
    }
    return S_ISREG(type) ? store_contents(reading, entry, node, err) : 0;
}

/* Leaves the path of the folder in `path`, and returns the name in it. */
static const char *split(char *path)
{
    char *slash;

    while ((slash = strrchr(path, '/')) != path && (!slash[1] || text_equal(slash + 1, ".")))
        *slash = '\0';
    *slash = '\0';
    return slash + 1;
}

static int apply_entry(struct reading *reading, struct archive_entry *entry, const char *spelling,
                       struct error *err)
{
    auto_free char *path = mem_printf("/%s/", spelling);
    struct tree *tree = reading->tree;
    struct node *folder;
    const char *name;

    if (strstr(path, "/../"))
        return invalid(err, "its path has '..' in it");
    /* AUFS kept its own affairs in such folders. */
    if (strstr(path, "/" WHITEOUT WHITEOUT) && !strstr(path, "/" OPAQUE "/"))
        return 0;
    name = split(path);
    if (strlen(name) > NAME_MAX)
        return invalid(err, "a name is over 255 bytes long");
    if (!name[0] || text_equal(name, ".")) {
        if (archive_entry_filetype(entry) != AE_IFDIR)
            return invalid(err, "the root must be a folder");
        return store_attributes(tree, entry, tree->root, err);
    }
    if (text_starts(name, WHITEOUT) && !text_equal(name, OPAQUE)) {
        folder = tree_find(tree, path, true);
        if (folder)
            tree_hide(tree, folder, name + strlen(WHITEOUT));
        return 0;
    }

    folder = tree_make_folder(tree, path, err);
    if (!folder)
        return -1;
    if (text_equal(name, OPAQUE)) {
        tree_hide(tree, folder, NULL);
        return 0;
    }
    if (archive_entry_hardlink(entry))
        return add_hard_link(tree, folder, name, archive_entry_hardlink(entry), err);
    return add_node(reading, entry, folder, name, err);
}

static int apply_entries(struct reading *reading, struct error *err)
{
    struct archive_entry *entry;
    int status;

    reading->tree->layer++;
    while ((status = archive_read_next_header(reading->tar, &entry)) == ARCHIVE_OK ||
           status == ARCHIVE_WARN) {
        const char *path = archive_entry_pathname(entry) ?: "";

        if (check_received(reading, archive_filter_bytes(reading->tar, 0), err) < 0 ||
            tree_charge(reading->tree, 0, 1, err) < 0)
            return -1;
        if (apply_entry(reading, entry, path, err) < 0)
            return err->code == HUTCH_ERR_INVALID_ARGUMENT ? error_wrap(err, "'%.100s'", path) : -1;
    }
    return status == ARCHIVE_EOF ? 0 : damaged(reading, reading->tar, err);
}

/* Reads on past tar's end, for the digest's sake and to see the compression end as it should. */
static int drain(struct reading *reading, struct error *err)
{
    const void *ignored;

    while (!reading->drained && !reading->failure.code)
        read_plain(NULL, reading, &ignored);
    return reading->failure.code ? damaged(reading, reading->expander, err) : 0;
}

static void reading_free(struct reading **reading)
{
    archive_read_free((*reading)->tar);
    archive_read_free((*reading)->expander);
    gunzip_fini(&(*reading)->gunzip);
    free(*reading);
}

int layer_apply(struct tree *tree, const struct layer *layer, struct error *err)
{
    auto_with(reading_free) struct reading *reading = mem_new(struct reading);
    char digest[DIGEST_SIZE];
    int result;

    reading->tree = tree;
    reading->fd = -1;
    reading->rest = layer->blob;
    reading->hash = digest_begin();
    result = open_readers(reading, err) ?: apply_entries(reading, err) ?: drain(reading, err);
    digest_end(reading->hash, digest);
    if (result < 0 || oci_check_digest(layer->diff_id, digest, err) < 0)
        return error_wrap(err, "layer %.80s", layer->name);
    return 0;
}

int layer_receive(struct tree *tree, int fd, struct error *err)
{
    auto_with(reading_free) struct reading *reading = mem_new(struct reading);

    reading->tree = tree;
    reading->fd = fd;
    if (open_readers(reading, err) < 0 || apply_entries(reading, err) < 0)
        return -1;
    if (list_empty(&tree->root->entries))
        return invalid(err, "the archive is empty");
    if (archive_filter_bytes(reading->tar, 0) == archive_read_header_position(reading->tar))
        return invalid(err, "it is cut short: tar's closing mark is missing");
    return drain(reading, err);
}
