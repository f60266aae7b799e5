#include "image/initramfs.h"

#include "base/fs.h"
#include "base/guest.h"
#include "base/mem.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/sysmacros.h>

#define MODULE_MAX (256 * MiB)

struct packer {
    struct archive *writer;
    const char *modules;
};

struct member {
    const char *path;
    mode_t mode;
    dev_t device;
    struct buf contents; /* borrowed */
};

static void packer_fini(struct packer *packer)
{
    archive_write_free(packer->writer);
}

static int packer_error(struct packer *packer, struct error *err)
{
    return error_set(err, HUTCH_ERR_INTERNAL, "cannot pack the initramfs: %s",
                     archive_error_string(packer->writer) ?: "a short write");
}

static la_ssize_t on_output(struct archive *writer, void *out, const void *data, size_t size)
{
    buf_append(out, data, size);
    return (la_ssize_t)size;
}

/* Owners and times stay zero. */
static int add(struct packer *packer, struct member member, struct error *err)
{
    struct archive_entry *entry = mem_check(archive_entry_new());
    la_ssize_t size = (la_ssize_t)member.contents.size;
    int status;

    archive_entry_set_pathname(entry, member.path);
    archive_entry_set_mode(entry, member.mode);
    archive_entry_set_rdev(entry, member.device);
    archive_entry_set_nlink(entry, 1);
    archive_entry_set_size(entry, size);
    status = archive_write_header(packer->writer, entry);
    archive_entry_free(entry);
    if (status != ARCHIVE_OK ||
        (size > 0 && archive_write_data(packer->writer, member.contents.data, size) != size))
        return packer_error(packer, err);
    return 0;
}

static int add_module(void *arg, const char *name, struct error *err)
{
    const char *path = fs_path(GUEST_MODULES "/%s", name);
    auto_buf struct buf contents = {0};
    struct packer *packer = arg;

    if (fs_read(fs_path("%s/%s", packer->modules, name), MODULE_MAX, &contents, err) < 0)
        return -1;
    return add(packer, (struct member){path, S_IFREG | 0444, .contents = contents}, err);
}

int initramfs_make(const struct buf *agent, const char *modules, struct buf *out, struct error *err)
{
    auto_with(packer_fini) struct packer packer = {mem_check(archive_write_new()), modules};
    const struct member members[] = {
        {"dev", S_IFDIR | 0755},
        /* The kernel opens this as the standard streams of its first process. */
        {"dev/console", S_IFCHR | 0600, .device = makedev(5, 1)},
        {GUEST_INIT, S_IFREG | 0555, .contents = *agent},
        {GUEST_MODULES, S_IFDIR | 0755},
    };

    if (archive_write_set_format_cpio_newc(packer.writer) != ARCHIVE_OK ||
        archive_write_open(packer.writer, out, NULL, on_output, NULL) != ARCHIVE_OK)
        return packer_error(&packer, err);
    for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
        if (add(&packer, members[i], err) < 0)
            return -1;
    }
    if (fs_each(modules, add_module, &packer, err) < 0)
        return -1;
    return archive_write_close(packer.writer) == ARCHIVE_OK ? 0 : packer_error(&packer, err);
}
