#include "archive/head.h"

#include "archive/format.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "image/reference.h"
#include "rpc/encode.h"
#include "rpc/value.h"
#include "secret/grant.h"

#include <sys/stat.h>

#define ENV_SIZE_MAX MiB

#define refuse(err, ...) error_set(err, HUTCH_ERR_CORRUPT, __VA_ARGS__)

static int check_env(struct hutch_pairs env, struct error *err)
{
    size_t size = 0;

    for (size_t i = 0; i < env.count; i++)
        size += strlen(env.items[i].key) + strlen(env.items[i].value) + 2;
    return size > ENV_SIZE_MAX ? refuse(err, "its environment is over 1 MiB") : 0;
}

/* A gate looks for these in requests, so none may be common text, or stand for two secrets. */
static int check_placeholders(struct hutch_pairs all, struct error *err)
{
    for (size_t i = 0; i < all.count; i++) {
        const struct hutch_pair *one = &all.items[i];

        if (!text_is_name(one->key) || !grant_is_placeholder(one->value))
            return refuse(err, "a placeholder is malformed");
        for (const struct hutch_pair *other = all.items; other < one; other++) {
            if (text_equal(one->key, other->key) || text_equal(one->value, other->value))
                return refuse(err, "a placeholder is repeated");
        }
    }
    return 0;
}

/* What the schema cannot say. */
static int check(const struct stored_archive_head *head, struct error *err)
{
    const struct stored_archive_memory *memory = head->memory;
    struct reference reference;

    if (!digest_is_valid(head->image_digest))
        return refuse(err, "its image's digest is malformed");
    if (head->disk_size > head->disk_mib * MiB || (memory && memory->size > head->memory_mib * MiB))
        return refuse(err, "a file is larger than the sandbox");
    if (memory && !memory->isolation)
        return refuse(err, "its isolation is not known");
    return reference_parse(head->image, &reference, err)
               ?: check_env(head->env, err) ?: check_placeholders(head->placeholders, err);
}

struct stored_archive_head *archive_head_parse(const void *data, size_t size, struct error *err)
{
    auto_value struct stored_archive_head *head =
        rpc_value_parse(&rpc_type_archive_head, data, size, err);

    if (head && check(head, err) == 0)
        return take_ptr(head);
    err->code = HUTCH_ERR_CORRUPT;
    error_prefix(err, "the archive's description");
    return NULL;
}

static int measure(const char *folder, enum archive_file file, uint64_t *size, struct error *err)
{
    struct stat status;

    if (lstat(fs_path("%s/%s", folder, archive_file_name(file)), &status) < 0)
        return error_sys(err, "cannot find its %s", archive_file_name(file));
    *size = (uint64_t)status.st_size;
    return 0;
}

struct stored_archive_head *archive_head_describe(const struct stored_snapshot_row *row,
                                                  const char *folder, struct error *err)
{
    const struct stored_snapshot_manifest *manifest = row->manifest;
    const struct stored_heritage *heritage = row->heritage;
    const struct hutch_snapshot *info = row->snapshot;
    struct hutch_pair placeholders[GRANTS_MAX];
    struct stored_archive_memory memory = {
        .backend = manifest->backend,
        .backend_version = manifest->backend_version,
        .isolation = manifest->isolation,
        .layout = manifest->layout,
        .cpu = manifest->cpu,
        .clock_khz = manifest->clock_khz,
        .host_kernel = manifest->host_kernel,
        .kernel = manifest->kernel,
        .authority = heritage->authority,
    };
    struct stored_archive_head head = {
        .image = info->image,
        .image_digest = manifest->image_digest,
        .cpus = info->cpus,
        .memory_mib = info->memory_mib,
        .disk_mib = info->disk_mib,
        .created_ms = info->created_ms,
        .unfrozen = info->unfrozen,
        .env = heritage->defaults->env,
        .user = heritage->defaults->user,
        .cwd = heritage->defaults->cwd,
        .placeholders = {placeholders},
        .memory = info->disk_only ? NULL : &memory,
    };
    auto_buf struct buf encoded = {0};

    each_grant (grant, heritage->grants) {
        if (grant == grants_find(heritage->grants, grant->secret))
            placeholders[head.placeholders.count++] =
                (struct hutch_pair){grant->secret, grant->placeholder};
    }
    if (measure(folder, ARCHIVE_IMAGE, &head.image_size, err) < 0 ||
        measure(folder, ARCHIVE_DISK, &head.disk_size, err) < 0 ||
        (head.memory && (measure(folder, ARCHIVE_MEMORY, &memory.size, err) < 0 ||
                         measure(folder, ARCHIVE_STATE, &memory.state_size, err) < 0)))
        return NULL;

    /* Now is the time to learn that no daemon would take it. */
    rpc_encode(&encoded, &rpc_type_archive_head, &head);
    return archive_head_parse(encoded.data, encoded.size, err);
}

static struct stored_snapshot_manifest needs_of(const struct stored_archive_memory *memory)
{
    return (struct stored_snapshot_manifest){
        .backend = memory->backend,
        .backend_version = memory->backend_version,
        .isolation = memory->isolation,
        .layout = memory->layout,
        .cpu = memory->cpu,
        .clock_khz = memory->clock_khz,
        .host_kernel = memory->host_kernel,
        .kernel = memory->kernel,
    };
}

struct stored_snapshot_row *archive_head_row(const struct stored_archive_head *head,
                                             struct hutch_snapshot info,
                                             struct stored_snapshot_manifest manifest)
{
    struct stored_grant_row grants[GRANTS_MAX];
    const struct stored_grant_row *items[GRANTS_MAX];
    struct stored_heritage heritage = {
        .defaults = &(struct stored_defaults){head->env, head->user, head->cwd},
        .authority = info.disk_only ? NULL : head->memory->authority,
        .grants = &(struct stored_grant_list){{items, head->placeholders.count}},
    };

    for (size_t i = 0; i < head->placeholders.count; i++) {
        const struct hutch_pair *pair = &head->placeholders.items[i];

        grants[i] = (struct stored_grant_row){pair->key, pair->key, pair->value};
        items[i] = &grants[i];
    }
    if (!info.disk_only)
        manifest = needs_of(head->memory);
    manifest.image_digest = head->image_digest;
    manifest.cpus = info.cpus = head->cpus;
    manifest.memory_mib = info.memory_mib = head->memory_mib;
    manifest.disk_mib = info.disk_mib = head->disk_mib;
    info.image = head->image;
    info.created_ms = MIN(head->created_ms, clock_unix_ms());
    info.unfrozen = head->unfrozen;
    return rpc_value_copy(&rpc_type_snapshot_row,
                          &(struct stored_snapshot_row){
                              .snapshot = &info, .manifest = &manifest, .heritage = &heritage});
}
