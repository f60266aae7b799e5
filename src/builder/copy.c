#include "builder/copy.h"

#include "base/mem.h"

#include <archive_entry.h>
#include <time.h>

#define BLOCK_SIZE (64 * KiB)

struct packer {
    const struct action *action;
    const struct copy_target *target;
    struct evp_md_ctx_st *hash;
    size_t entries, plain_files; /* the second are those that became the destination itself */
    char block[BLOCK_SIZE];
};

static int cannot_pack(const struct packer *packer, const char *name, struct error *err)
{
    return error_set(err, HUTCH_ERR_INTERNAL, "cannot pack %s: %s", name,
                     archive_error_string(packer->target->archive) ?: "the archive is closed");
}

static int write_header(const struct packer *packer, const char *path, const struct stat *status,
                        const char *link, struct error *err)
{
    struct archive_entry *header = mem_check(archive_entry_new());
    int result;

    archive_entry_copy_pathname(header, path + strspn(path, "/"));
    archive_entry_copy_symlink(header, link);
    archive_entry_set_mode(header, status->st_mode);
    archive_entry_set_size(header, S_ISREG(status->st_mode) ? status->st_size : 0);
    archive_entry_set_mtime(header, status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    archive_entry_set_uid(header, packer->target->uid);
    archive_entry_set_gid(header, packer->target->gid);
    result = archive_write_header(packer->target->archive, header);
    archive_entry_free(header);
    return result < ARCHIVE_WARN ? cannot_pack(packer, path, err) : 0;
}

/* Those above the destination, and perhaps that too. One that exists keeps its owner and mode. */
static int write_folders(const struct packer *packer, bool last, struct error *err)
{
    const struct stat status = {.st_mode = S_IFDIR | 0755, .st_mtim = {time(NULL)}};
    const char *path = packer->action->path;

    for (size_t size = 2; size <= strlen(path); size++) {
        auto_free char *folder = NULL;

        if (path[size] != '/' && (path[size] || !last))
            continue;
        folder = mem_check(strndup(path, size));
        if (write_header(packer, folder, &status, NULL, err) < 0)
            return -1;
    }
    return 0;
}

static int place(struct packer *packer, const struct context_entry *entry, struct error *err)
{
    const struct action *action = packer->action;
    bool plain = entry->is_source && !packer->target->is_folder;
    auto_free char *inside = mem_printf("%s/%s", action->path, entry->name);
    struct stat status = entry->status;

    packer->plain_files += plain;
    if (packer->plain_files > 0 && packer->entries > 0)
        return builder_refuse(err, "with several sources, the destination must end with /");
    if (packer->entries++ == 0 && write_folders(packer, !plain, err) < 0)
        return -1;
    if (action->mode && !entry->target)
        status.st_mode = (status.st_mode & S_IFMT) | (mode_t)strtoul(action->mode, NULL, 8);
    return write_header(packer, plain ? action->path : inside, &status, entry->target, err);
}

static int pack_entry(void *arg, const struct context_entry *entry, struct error *err)
{
    struct packer *packer = arg;
    off_t left = S_ISREG(entry->status.st_mode) ? entry->status.st_size : 0;
    auto_buf struct buf facts = {0};

    buf_printf(&facts, "%d %o %jd %s%c%s%c", entry->is_source, entry->status.st_mode,
               (intmax_t)left, entry->name, 0, entry->target ?: "", 0);
    digest_add(packer->hash, facts.data, facts.size);
    if (packer->target && place(packer, entry, err) < 0)
        return -1;
    while (left > 0) {
        ssize_t size = read(entry->fd, packer->block, MIN((uint64_t)left, BLOCK_SIZE));

        if (size < 0)
            return error_path(err, "cannot read %s", entry->name);
        if (size == 0)
            return error_set(err, HUTCH_ERR_BUSY, "%s shrank while it was being read", entry->name);
        digest_add(packer->hash, packer->block, (size_t)size);
        if (packer->target &&
            archive_write_data(packer->target->archive, packer->block, (size_t)size) != size)
            return cannot_pack(packer, entry->name, err);
        left -= size;
    }
    return 0;
}

int copy_pack(const struct context *context, const struct action *action,
              const struct copy_target *target, char digest[DIGEST_SIZE], struct error *err)
{
    auto_free struct packer *packer = mem_new(struct packer);
    bool names_folder = action->into_folder;
    int result = 0;

    packer->action = action;
    packer->target = target;
    packer->hash = digest_begin();
    for (size_t i = 0; i < action->words.count && result == 0; i++) {
        result = context_visit(context, action->words.items[i], pack_entry, packer, err);
        /* One without wildcards that exists and yields nothing is an empty folder. */
        names_folder |= !strpbrk(action->words.items[i], CONTEXT_WILDCARDS);
    }
    digest_end(packer->hash, digest);
    if (result == 0 && target && packer->entries == 0 && names_folder)
        return write_folders(packer, true, err);
    return result;
}
