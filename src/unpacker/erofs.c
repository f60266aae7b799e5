/*
 * mkfs.erofs packs a real folder, and only root could make one with a stranger's owners, devices
 * and capabilities. The uncompressed format is small enough to write from memory instead:
 *
 *     superblock | inode, attributes, tail | inode, ... | data blocks | data blocks | ...
 *
 * An inode's number is its offset in 32-byte slots. A node's data is one run of blocks; a short
 * last block goes behind the inode instead, where it must not cross into the next block. One pass
 * places every node, breadth first; a second writes the inodes, and a third the blocks.
 */
#include "unpacker/erofs.h"

#include "base/mem.h"
#include "base/text.h"

#include <limits.h>

#define BLOCK_BITS 12
#define BLOCK (1ULL << BLOCK_BITS)
#define SLOT 32
#define SUPER_AT 1024
#define MAGIC 0xe0f5e1e2
#define FEATURE_MTIME 2
#define FORMAT_PLAIN 1 /* a 64-byte inode, with all its data in blocks */
#define FORMAT_TAIL 5  /* and one that is followed by the end of it */
#define XATTRS_HEADER_SIZE 12
#define XATTRS_MAX (128 * KiB)

/* Larger records would leave more room unused than they save. */
#define RECORD_WITH_TAIL_MAX (BLOCK / 2)

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "EROFS is little-endian");

struct disk_super {
    uint32_t magic, checksum, features;
    uint8_t block_bits, unused;
    uint16_t root;
    uint64_t inodes, built_s;
    uint32_t built_ns, blocks;
    uint8_t zeros[88];
};

struct disk_inode {
    uint16_t format, xattr_words, mode, unused;
    uint64_t size;
    uint32_t block_or_device, serial, uid, gid;
    int64_t modified_s;
    uint32_t modified_ns, links;
    uint8_t zeros[16];
};

struct __attribute__((packed)) disk_name {
    uint64_t inode;
    uint16_t text_at;
    uint8_t type, unused;
};

struct disk_xattr {
    uint8_t name_size, space;
    uint16_t value_size;
};

struct name {
    const char *text;
    struct node *node;
};

struct placement {
    struct node *node;
    struct list in_order;
    struct name *names; /* a folder's, sorted */
    size_t name_count;
    uint32_t serial, links;
    uint64_t at, size, tail_size;
    uint64_t block; /* counted from the first block of data */
};

struct volume {
    struct spool *spool, *out;
    struct buf unwritten;
    struct list placements;
    uint32_t count;
    uint64_t inodes_end, data_blocks;
};

static const char *const xattr_spaces[] = {
    [1] = "user.",
    [2] = "system.posix_acl_access",
    [3] = "system.posix_acl_default",
    [4] = "trusted.",
    [6] = "security.",
};

static void append_zeros(struct buf *out, size_t size)
{
    memset(buf_reserve(out, size + 1), 0, size);
    out->size += size;
}

static bool has_xattr(const struct buf *xattrs, struct disk_xattr wanted, const char *name)
{
    struct disk_xattr head;

    for (size_t at = XATTRS_HEADER_SIZE; at < xattrs->size;
         at += roundup(sizeof head + head.name_size + head.value_size, sizeof head)) {
        memcpy(&head, xattrs->data + at, sizeof head);
        if (head.space == wanted.space && head.name_size == wanted.name_size &&
            memcmp(xattrs->data + at + sizeof head, name, head.name_size) == 0)
            return true;
    }
    return false;
}

int erofs_add_xattr(struct buf *xattrs, const char *name, const void *value, size_t size,
                    struct error *err)
{
    struct disk_xattr head = {.value_size = (uint16_t)size};

    if (strlen(name) > XATTR_NAME_MAX || size > UINT16_MAX || xattrs->size + size > XATTRS_MAX)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "its extended attributes are too large");
    for (size_t i = 0; i < ARRAY_SIZE(xattr_spaces); i++) {
        if (xattr_spaces[i] && text_starts(name, xattr_spaces[i]))
            head.space = (uint8_t)i;
    }
    if (!head.space)
        return 0;
    name += strlen(xattr_spaces[head.space]);
    head.name_size = (uint8_t)strlen(name);
    if (has_xattr(xattrs, head, name))
        return 0;

    if (xattrs->size == 0)
        append_zeros(xattrs, XATTRS_HEADER_SIZE);
    buf_append(xattrs, &head, sizeof head);
    buf_append(xattrs, name, head.name_size);
    buf_append(xattrs, value, size);
    append_zeros(xattrs, -xattrs->size % sizeof head);
    return 0;
}

/* Folders. */

static uint8_t type_of(const struct node *node)
{
    static const uint8_t types[16] = {
        [S_IFREG >> 12] = 1, [S_IFDIR >> 12] = 2, [S_IFCHR >> 12] = 3,
        [S_IFBLK >> 12] = 4, [S_IFIFO >> 12] = 5, [S_IFLNK >> 12] = 7,
    };

    return types[(node->mode & S_IFMT) >> 12];
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct name *)a)->text, ((const struct name *)b)->text);
}

static void sort_names(struct placement *folder)
{
    struct node *node = folder->node;
    struct name *names = folder->names = mem_resize(NULL, node->by_name.count + 2, sizeof *names);

    names[folder->name_count++] = (struct name){".", node};
    names[folder->name_count++] = (struct name){"..", node->parent};
    list_each (entry, &node->entries, struct entry, sibling)
        names[folder->name_count++] = (struct name){entry->name, entry->node};
    qsort(names, folder->name_count, sizeof *names, compare_names);
}

/* Each block has as many names as fit: first their heads, and then their texts. */
static void list_folder(const struct placement *folder, struct buf *out)
{
    const struct name *names = folder->names;

    for (size_t first = 0, end = 0; first < folder->name_count; first = end) {
        size_t used = 0, text_at;

        while (end < folder->name_count &&
               (used += sizeof(struct disk_name) + strlen(names[end].text)) <= BLOCK)
            end++;
        append_zeros(out, -out->size % BLOCK);
        text_at = (end - first) * sizeof(struct disk_name);
        for (size_t i = first; i < end; text_at += strlen(names[i++].text)) {
            struct disk_name head = {names[i].node->placement->at / SLOT, (uint16_t)text_at,
                                     type_of(names[i].node)};

            buf_append(out, &head, sizeof head);
        }
        for (size_t i = first; i < end; i++)
            buf_append(out, names[i].text, strlen(names[i].text));
    }
}

/* The data of anything but a file, which has its own in the spool. */
static void render(const struct placement *placement, struct buf *out)
{
    if (S_ISDIR(placement->node->mode))
        list_folder(placement, out);
    else if (S_ISLNK(placement->node->mode))
        buf_append(out, placement->node->target, strlen(placement->node->target));
}

/* Placing. */

static struct placement *enlist(struct volume *volume, struct node *node)
{
    if (!node->placement) {
        node->placement = mem_new(struct placement);
        node->placement->node = node;
        node->placement->serial = ++volume->count;
        list_append(&volume->placements, &node->placement->in_order);
    }
    return node->placement;
}

static void place(struct volume *volume, struct placement *placement)
{
    struct node *node = placement->node;
    uint64_t record_size = sizeof(struct disk_inode) + node->xattrs.size;
    auto_buf struct buf data = {0};

    if (S_ISDIR(node->mode))
        sort_names(placement);
    for (size_t i = 0; i < placement->name_count; i++)
        enlist(volume, placement->names[i].node)->links++;
    render(placement, &data);
    placement->size = S_ISREG(node->mode) ? node->contents.size : data.size;

    if (record_size + placement->size % BLOCK <= RECORD_WITH_TAIL_MAX)
        placement->tail_size = placement->size % BLOCK;
    record_size += placement->tail_size;
    placement->at = roundup(volume->inodes_end, SLOT);
    if (placement->at % BLOCK + record_size > BLOCK)
        placement->at = roundup(placement->at, BLOCK);
    volume->inodes_end = placement->at + record_size;
    placement->block = volume->data_blocks;
    volume->data_blocks += howmany(placement->size - placement->tail_size, BLOCK);
}

/* Writing. */

static int flush(struct volume *volume, size_t threshold, struct error *err)
{
    struct buf *unwritten = &volume->unwritten;

    if (unwritten->size < threshold)
        return 0;
    if (spool_append(volume->out, unwritten->data, unwritten->size, err) < 0)
        return -1;
    unwritten->size = 0;
    return 0;
}

static void pad_to(struct volume *volume, uint64_t offset)
{
    append_zeros(&volume->unwritten, offset - volume->out->size - volume->unwritten.size);
}

static int write_data(struct volume *volume, const struct placement *placement, uint64_t offset,
                      uint64_t size, struct error *err)
{
    struct extent rest = {placement->node->contents.offset + offset, size};
    auto_buf struct buf data = {0};

    if (size > 0 && !S_ISREG(placement->node->mode)) {
        render(placement, &data);
        buf_append(&volume->unwritten, data.data + offset, size);
        rest.size = 0;
    }
    while (flush(volume, SPOOL_BLOCK_SIZE, err) == 0) {
        ssize_t got;

        if (rest.size == 0)
            return 0;
        got = spool_take(volume->spool, &rest, buf_reserve(&volume->unwritten, SPOOL_BLOCK_SIZE),
                         SPOOL_BLOCK_SIZE, err);
        if (got < 0)
            break;
        volume->unwritten.size += (size_t)got;
    }
    return -1;
}

static uint64_t first_block(const struct volume *volume, const struct placement *placement)
{
    return howmany(volume->inodes_end, BLOCK) + placement->block;
}

static int write_inode(struct volume *volume, const struct placement *placement, struct error *err)
{
    const struct node *node = placement->node;
    struct disk_inode inode = {
        .format = placement->tail_size ? FORMAT_TAIL : FORMAT_PLAIN,
        .mode = (uint16_t)node->mode,
        .size = placement->size,
        .serial = placement->serial,
        .uid = node->uid,
        .gid = node->gid,
        .modified_s = node->modified.tv_sec,
        .modified_ns = (uint32_t)node->modified.tv_nsec,
        .links = placement->links,
    };

    if (node->xattrs.size)
        inode.xattr_words = (uint16_t)((node->xattrs.size - XATTRS_HEADER_SIZE) / 4 + 1);
    if (S_ISCHR(node->mode) || S_ISBLK(node->mode))
        inode.block_or_device =
            (node->minor & 0xff) | node->major << 8 | (node->minor & ~0xffU) << 12;
    else if (placement->size > placement->tail_size)
        inode.block_or_device = (uint32_t)first_block(volume, placement);

    pad_to(volume, placement->at);
    buf_append(&volume->unwritten, &inode, sizeof inode);
    buf_append(&volume->unwritten, node->xattrs.data, node->xattrs.size);
    return write_data(volume, placement, placement->size - placement->tail_size,
                      placement->tail_size, err);
}

int erofs_write(struct tree *tree, struct spool *out, struct error *err)
{
    struct disk_super super = {.magic = MAGIC, .features = FEATURE_MTIME, .block_bits = BLOCK_BITS};
    struct volume volume = {tree->spool, out, .inodes_end = SUPER_AT + sizeof super};

    list_init(&volume.placements);
    enlist(&volume, tree->root);
    /* The list grows as it is walked. */
    for (struct list *at = volume.placements.next; at != &volume.placements; at = at->next)
        place(&volume, container_of(at, struct placement, in_order));

    super.root = (uint16_t)(tree->root->placement->at / SLOT);
    super.inodes = volume.count;
    super.blocks = (uint32_t)(howmany(volume.inodes_end, BLOCK) + volume.data_blocks);
    pad_to(&volume, SUPER_AT);
    buf_append(&volume.unwritten, &super, sizeof super);

    list_each (placement, &volume.placements, struct placement, in_order) {
        if (write_inode(&volume, placement, err) < 0)
            return -1;
    }
    list_each (placement, &volume.placements, struct placement, in_order) {
        pad_to(&volume, first_block(&volume, placement) * BLOCK);
        if (write_data(&volume, placement, 0, placement->size - placement->tail_size, err) < 0)
            return -1;
    }
    pad_to(&volume, super.blocks * BLOCK);
    return flush(&volume, 0, err);
}
