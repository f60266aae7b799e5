/*
 * The first archive comes from a socket, as an import's does, and the others are layers on it. The
 * tree is then written out, and read back by a second reader that knows only EROFS's layout.
 */
#include "archives.h"

#include "base/digest.h"
#include "base/fs.h"
#include "unpacker/erofs.h"
#include "unpacker/layer.h"

#include <sys/mman.h>
#include <sys/socket.h>

#define SIZE_MIB 1
#define ENTRIES_MAX 300
#define SENT_MAX (128 * KiB) /* a socket takes this without a reader */

#define BLOCK 4096
#define SLOT 32
#define INODE_SIZE 64
#define NAME_HEAD_SIZE 12

struct volume {
    struct input image;
    const struct spool *spool;
};

static struct input slice(struct input bytes, uint64_t offset, uint64_t size)
{
    require(offset <= bytes.size && size <= bytes.size - offset);
    return (struct input){bytes.data + offset, size};
}

static uint64_t number_at(struct input bytes, uint64_t offset, size_t width)
{
    uint64_t number = 0;

    memcpy(&number, slice(bytes, offset, width).data, width);
    return number;
}

static void read_data(struct input image, uint64_t inode, struct buf *data)
{
    uint64_t size = number_at(image, inode + 8, 8), words = number_at(image, inode + 2, 2);
    uint64_t tail = number_at(image, inode, 2) >> 1 == 2 ? size % BLOCK : 0;
    uint64_t tail_at = inode + INODE_SIZE + (words ? 8 + 4 * words : 0);

    if (size > tail)
        buf_append(data, slice(image, number_at(image, inode + 16, 4) * BLOCK, size - tail).data,
                   size - tail);
    require(tail_at % BLOCK + tail <= BLOCK);
    buf_append(data, slice(image, tail_at, tail).data, tail);
}

static void check_node(const struct volume *volume, uint64_t inode, const struct node *node);

static void check_folder(const struct volume *volume, struct input listing, const struct node *node)
{
    const char *last = "";
    size_t total = 0;

    while (listing.size > 0) {
        struct input block = input_take(&listing, BLOCK);
        size_t count = number_at(block, 8, 2) / NAME_HEAD_SIZE;

        for (size_t i = 0, head = 0; i < count; i++, head += NAME_HEAD_SIZE, total++) {
            size_t start = number_at(block, head + 8, 2);
            size_t end =
                i + 1 < count ? number_at(block, head + NAME_HEAD_SIZE + 8, 2) : block.size;
            const char *name =
                mem_printf("%.*s", (int)(end - start), slice(block, start, end - start).data);
            const struct entry *entry = map_get(&node->by_name, map_text(name));

            require(strcmp(last, name) < 0 && !strchr(name, '/') && strlen(name) <= NAME_MAX);
            require(!entry == (text_equal(name, ".") || text_equal(name, "..")));
            if (entry)
                check_node(volume, number_at(block, head, 8) * SLOT, entry->node);
            last = name;
        }
    }
    require(total == node->by_name.count + 2);
}

static void check_node(const struct volume *volume, uint64_t inode, const struct node *node)
{
    struct input image = volume->image;
    auto_buf struct buf data = {0}, wanted = {0};
    struct extent rest = node->contents;

    require(number_at(image, inode + 4, 2) == node->mode);
    require(number_at(image, inode + 24, 4) == node->uid);
    require(
        input_equal(slice(image, inode + INODE_SIZE, node->xattrs.size), input_of(&node->xattrs)));
    read_data(image, inode, &data);
    if (S_ISDIR(node->mode)) {
        check_folder(volume, input_of(&data), node);
        return;
    }
    if (S_ISLNK(node->mode))
        buf_printf(&wanted, "%s", node->target);
    wanted.size += (size_t)spool_take(volume->spool, &rest, buf_reserve(&wanted, rest.size + 1),
                                      rest.size, &failure);
    require_same(&data, &wanted);
}

static void check_image(struct tree *tree)
{
    auto_close int fd = memfd_create("root", MFD_CLOEXEC);
    struct spool out = {fd};
    struct volume volume = {.spool = tree->spool};
    void *image;

    assert_ok(erofs_write(tree, &out, &failure));
    require(out.size <= SIZE_MIB * MiB * 2 + 8 * KiB * ENTRIES_MAX);
    image = mmap(NULL, out.size, PROT_READ, MAP_PRIVATE, fd, 0);
    require(image != MAP_FAILED);
    volume.image = (struct input){image, out.size};
    require(number_at(volume.image, 1024 + 36, 4) * BLOCK == out.size);
    check_node(&volume, number_at(volume.image, 1024 + 14, 2) * SLOT, tree->root);
    munmap(image, out.size);
}

static int receive(struct tree *tree, const struct buf *tar)
{
    int fds[2], result;

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0);
    assert_ok(fs_write_all(fds[1], tar->data, MIN(tar->size, SENT_MAX), &failure));
    close(fds[1]);
    result = layer_receive(tree, fds[0], &failure);
    close(fds[0]);
    return result;
}

static int apply(struct tree *tree, const struct buf *tar, uint64_t *spooled)
{
    struct layer layer = {{tree->spool->size, tar->size}, "fuzz"};
    char digest[DIGEST_SIZE];

    digest_bytes(tar->data, tar->size, digest);
    layer.diff_id = mem_printf(DIGEST_PREFIX "%s", digest);
    assert_ok(spool_append(tree->spool, tar->data, tar->size, &failure));
    *spooled += tar->size;
    return layer_apply(tree, &layer, &failure);
}

bool archive_of_layers(struct input input)
{
    auto_close int fd = memfd_create("spool", MFD_CLOEXEC);
    struct spool spool = {fd};
    struct tree tree = {.spool = &spool, .size_mib = SIZE_MIB, .entries_max = ENTRIES_MAX};
    uint64_t spooled = 0;
    int result;

    sweep_begin();
    tree_init(&tree);
    do {
        auto_buf struct buf tar = {0};

        tar_compose(&tar, &input);
        result = tree.layer == 0 ? receive(&tree, &tar) : apply(&tree, &tar, &spooled);
    } while (result == 0 && input.size > 0);
    require(spool.size - spooled <= SIZE_MIB * MiB);
    if (result == 0)
        check_image(&tree);
    else
        require(failure.code == HUTCH_ERR_INVALID_ARGUMENT || failure.code == HUTCH_ERR_TOO_LARGE);
    sweep_end();
    return result == 0;
}
