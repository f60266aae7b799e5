#include "sandbox/snapshots.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/encode.h"
#include "rpc/value.h"
#include "sandbox/host.h"
#include "store/snapshot.h"

/* Unambiguous, since no tenant has a slash in its name. */
#define name_key(tenant, name) fs_path("%s/%s", tenant, name)

static struct actor owner_of(const struct snapshot *snapshot, const char *caller)
{
    return (struct actor){snapshot->info->tenant, caller};
}

static void free_name(struct snapshot *snapshot)
{
    struct map *by_name = &snapshot->snapshots->by_name;
    const char *key = name_key(snapshot->info->tenant, snapshot->info->name ?: "");

    if (map_get(by_name, map_text(key)) == snapshot)
        map_take(by_name, map_text(key));
}

static void note_misfit(struct snapshot *snapshot)
{
    struct error err;

    if (!snapshot->info->disk_only &&
        vmm_host_check(&snapshot->snapshots->host->vmm, snapshot->row->manifest, &err) < 0) {
        text_repair(err.message);
        snapshot->misfit = mem_strdup(err.message);
    }
    snapshot->info->incompatible = snapshot->misfit;
}

/* To refuse a suspend or a salvage would lose something, and they go with their sandbox anyway. */
static bool counts_for_quota(const struct hutch_snapshot *info)
{
    return info->kind != HUTCH_SNAPSHOT_KIND_SUSPEND && info->kind != HUTCH_SNAPSHOT_KIND_SALVAGE;
}

#define AMOUNTS(bytes)                                                                             \
    (uint64_t[QUOTAS])                                                                             \
    {                                                                                              \
        [QUOTA_SNAPSHOTS] = 1, [QUOTA_SNAPSHOT_SPACE] = (bytes)                                    \
    }

static void count(struct snapshot *snapshot, uint64_t bytes)
{
    if (counts_for_quota(snapshot->info))
        holding_set(&snapshot->holding, &snapshot->snapshots->host->tenants, snapshot->info->tenant,
                    AMOUNTS(bytes));
}

/* Takes the row. */
static struct snapshot *adopt_row(struct snapshots *snapshots, struct stored_snapshot_row *row)
{
    struct snapshot *snapshot = mem_new(struct snapshot);
    const struct hutch_snapshot *info = row->snapshot;
    const char *key = name_key(info->tenant, info->name ?: "");

    snapshot->snapshots = snapshots;
    snapshot->row = row;
    snapshot->info = (struct hutch_snapshot *)info;
    snapshot->draft = mem_printf("%s/draft-%s", snapshots->folder, info->id);
    snapshot->folder = mem_printf("%s/%s", snapshots->folder, info->id);
    snapshot->image = mem_printf("%s/image", snapshot->folder);
    snapshot->stamp = row->stamp;
    snapshot->holds = 1;
    if (info->name && !map_get(&snapshots->by_name, map_text(key)))
        map_put(&snapshots->by_name, map_text(key), snapshot);
    note_misfit(snapshot);
    count(snapshot, 0);
    return snapshot;
}

static void snapshot_free(struct snapshot *snapshot)
{
    holding_clear(&snapshot->holding);
    rpc_value_free(snapshot->row);
    free(snapshot->draft);
    free(snapshot->folder);
    free(snapshot->image);
    free(snapshot->misfit);
    free(snapshot);
}

/* Making one. */

struct snapshot *snapshot_new(struct snapshots *snapshots, const struct stored_snapshot_row *row,
                              struct error *err)
{
    struct stored_snapshot_row draft = *row;
    struct hutch_snapshot info = *row->snapshot;
    const char *key = name_key(info.tenant, info.name ?: "");
    char id[ID_SIZE];

    if (info.name && registry_check_name(info.name, err) < 0)
        return NULL;
    if (info.name && map_get(&snapshots->by_name, map_text(key))) {
        (void)error_set(err, HUTCH_ERR_ALREADY_EXISTS, "a snapshot is already named '%s'",
                        info.name);
        return NULL;
    }
    /* Its size is not known yet, so any room at all will do. */
    if (counts_for_quota(&info) &&
        tenants_check(&snapshots->host->tenants, info.tenant, AMOUNTS(1), err) < 0)
        return NULL;
    random_id(id);
    info.id = id;
    draft.snapshot = &info;
    return adopt_row(snapshots, rpc_value_copy(&rpc_type_snapshot_row, &draft));
}

int snapshot_finish(struct snapshot *snapshot, struct error *err)
{
    if (snapshot_publish(snapshot->draft, snapshot->folder, err) < 0 ||
        snapshot_stamp(snapshot->folder, &snapshot->row->stamp, err) < 0)
        return -1;
    snapshot->stamp = snapshot->row->stamp;
    return snapshot_measure(snapshot->folder, &snapshot->info->size_bytes, err);
}

static void line_up(struct snapshot *snapshot)
{
    list_append(&snapshot->snapshots->all, &snapshot->node);
    map_put(&snapshot->snapshots->by_order, map_value(snapshot->row->order), snapshot);
}

void snapshot_store(struct snapshot *snapshot, const char *parent)
{
    struct snapshots *snapshots = snapshot->snapshots;

    if (!list_linked(&snapshot->node)) {
        snapshot->row->order = ++snapshots->last_order;
        line_up(snapshot);
    }
    snapshot->info->parent = id_keep(snapshot->parent, parent);
    store_put(snapshots->host->store, STORE_SNAPSHOTS, snapshot->info->id,
              owner_of(snapshot, snapshot->info->caller), snapshot->row);
}

static void set_listed(struct snapshot *snapshot)
{
    snapshot->listed = true;
    count(snapshot, snapshot->info->size_bytes);
    map_put(&snapshot->snapshots->by_id, map_text(snapshot->info->id), snapshot);
}

void snapshot_enlist(struct snapshot *snapshot)
{
    const struct hutch_snapshot *info = snapshot->info;

    set_listed(snapshot_hold(snapshot));
    events_emit(&snapshot->snapshots->host->events, "snapshot.created",
                owner_of(snapshot, info->caller), info->sandbox, "snapshot", info->id, "name",
                info->name, "kind", rpc_enum_name(&rpc_enum_snapshot_kind, info->kind), "contents",
                info->disk_only ? "disk" : "full", "size_bytes", log_number(info->size_bytes));
}

/* Letting one go. */

static void drop_row(struct snapshot *snapshot)
{
    free_name(snapshot);
    holding_clear(&snapshot->holding);
    list_remove(&snapshot->owner_node);
    if (!list_linked(&snapshot->node))
        return;
    store_delete(snapshot->snapshots->host->store, STORE_SNAPSHOTS, snapshot->info->id);
    map_take(&snapshot->snapshots->by_order, map_value(snapshot->row->order));
    list_remove(&snapshot->node);
}

void snapshot_delist(struct snapshot *snapshot, const char *caller, const char *reason)
{
    const struct hutch_snapshot *info = snapshot->info;

    snapshot->listed = false;
    map_take(&snapshot->snapshots->by_id, map_text(info->id));
    drop_row(snapshot);
    events_emit(&snapshot->snapshots->host->events, "snapshot.deleted", owner_of(snapshot, caller),
                info->sandbox, "snapshot", info->id, "name", info->name, "reason", reason);
    snapshot_release(snapshot);
}

struct snapshot *snapshot_hold(struct snapshot *snapshot)
{
    snapshot->holds++;
    return snapshot;
}

/*
 * This does not wait for the row to go, which may need the very space that it frees. So the
 * manifest goes first, and marks a row that has outlived its files.
 */
static int erase(struct job *job, struct error *err)
{
    struct snapshot *snapshot = container_of(job, struct snapshot, erasure);

    return fs_remove(fs_path("%s/" SNAPSHOT_MANIFEST, snapshot->folder), err)
               ?: fs_remove(snapshot->folder, err) ?: fs_remove(snapshot->draft, err);
}

static void on_erased(struct job *job, const struct error *err)
{
    struct snapshot *snapshot = container_of(job, struct snapshot, erasure);

    if (err)
        log_warn("cannot remove a snapshot's files", "snapshot", snapshot->info->id, "error",
                 err->message);
    if (snapshot->erased)
        store_wait(snapshot->snapshots->host->store, snapshot->erased);
    snapshot_free(snapshot);
}

void snapshot_release(struct snapshot *snapshot)
{
    if (!snapshot || --snapshot->holds > 0)
        return;
    drop_row(snapshot);
    snapshot->erasure = (struct job){.run = erase, .done = on_erased};
    workers_submit(snapshot->snapshots->host->engine.undoers, &snapshot->erasure);
}

void snapshot_release_and_wait(struct snapshot *snapshot, struct store_waiter *waiter)
{
    if (snapshot->holds == 1)
        snapshot->erased = waiter;
    else
        store_wait(snapshot->snapshots->host->store, waiter);
    snapshot_release(snapshot);
}

/* Using one. */

struct snapshot *snapshots_get(const struct snapshots *snapshots, const char *id)
{
    return id ? map_get(&snapshots->by_id, map_text(id)) : NULL;
}

struct snapshot *snapshots_find(const struct snapshots *snapshots, const char *tenant,
                                const char *id_or_name, struct error *err)
{
    const char *key = name_key(tenant, id_or_name);
    struct snapshot *snapshot =
        snapshots_get(snapshots, id_or_name) ?: map_get(&snapshots->by_name, map_text(key));

    if (snapshot && snapshot->listed && text_equal(snapshot->info->tenant, tenant))
        return snapshot;
    snapshots_miss(id_or_name, err);
    return NULL;
}

struct snapshot *snapshots_after(const struct snapshots *snapshots, uint64_t order)
{
    struct snapshot *before = map_get(&snapshots->by_order, map_value(order));

    if (before)
        return list_item(&snapshots->all, before->node.next, offsetof(struct snapshot, node));
    list_each (snapshot, &snapshots->all, struct snapshot, node) {
        if (snapshot->row->order > order)
            return snapshot;
    }
    return NULL;
}

int snapshots_miss(const char *id_or_name, struct error *err)
{
    return error_set(err, HUTCH_ERR_SNAPSHOT_NOT_FOUND, "there is no snapshot '%s'", id_or_name);
}

int snapshot_check(struct snapshot *snapshot, bool memory, struct error *err)
{
    uint64_t stamp;

    if (snapshot_stamp(snapshot->folder, &stamp, err) < 0 ||
        (stamp != snapshot->stamp && snapshot_verify(snapshot->folder, memory, err) < 0))
        return error_wrap(err, "snapshot %s", snapshot->info->id);
    if (memory || snapshot->info->disk_only)
        snapshot->stamp = stamp;
    return 0;
}

int snapshot_check_shape(const struct snapshot *snapshot, const char *image, struct vmm_size size,
                         struct error *err)
{
    const struct hutch_snapshot *info = snapshot->info;

    if (reference_equal(image ?: info->image, info->image) &&
        (size.cpus ?: info->cpus) == info->cpus &&
        (size.memory_mib ?: info->memory_mib) == info->memory_mib &&
        (size.disk_mib ?: info->disk_mib) == info->disk_mib)
        return 0;
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                     "snapshot %s is of image '%s' with %u CPUs, %u MiB of memory and %u MiB of "
                     "disk, which cannot be changed",
                     info->id, info->image, info->cpus, info->memory_mib, info->disk_mib);
}

int snapshot_check_fit(const struct snapshot *snapshot, struct error *err)
{
    if (!snapshot->misfit)
        return 0;
    return error_set(err, HUTCH_ERR_INCOMPATIBLE,
                     "snapshot %s cannot be resumed here: %s; ask for 'cold' to boot its disk",
                     snapshot->info->id, snapshot->misfit);
}

/* The collection. */

void snapshots_init(struct snapshots *snapshots, struct host *host)
{
    snapshots->host = host;
    snapshots->folder = mem_printf("%s/snapshots", host->settings->state_dir);
    list_init(&snapshots->all);
}

static void load_row(void *arg, void *row)
{
    struct snapshots *snapshots = arg;
    struct snapshot *snapshot = adopt_row(snapshots, row);

    snapshots->last_order = MAX(snapshots->last_order, snapshot->row->order);
    snapshot->info->parent = id_keep(snapshot->parent, snapshot->info->parent);
    line_up(snapshot);
    if (access(fs_path("%s/" SNAPSHOT_MANIFEST, snapshot->folder), F_OK) == 0 || errno != ENOENT) {
        set_listed(snapshot);
        return;
    }
    log_warn("snapshot has no files, and is forgotten", "snapshot", snapshot->info->id);
    drop_row(snapshot);
    snapshot_free(snapshot);
}

static int sweep(void *arg, const char *name, struct error *err)
{
    struct snapshots *snapshots = arg;

    if (snapshots_get(snapshots, name))
        return 0;
    if (fs_remove(fs_path("%s/%s", snapshots->folder, name), err) < 0)
        log_warn("cannot remove a leftover snapshot", "folder", name, "error", err->message);
    else
        log_info("leftover snapshot removed", "folder", name);
    return 0;
}

int snapshots_load(struct snapshots *snapshots, struct error *err)
{
    if (fs_make_dirs(snapshots->folder, 0700, err) < 0 ||
        store_load(snapshots->host->store, STORE_SNAPSHOTS, load_row, snapshots, err) < 0)
        return -1;
    return fs_each(snapshots->folder, sweep, snapshots, err);
}

void snapshots_fini(struct snapshots *snapshots)
{
    list_each (snapshot, &snapshots->all, struct snapshot, node)
        snapshot_free(snapshot);
    map_fini(&snapshots->by_id);
    map_fini(&snapshots->by_name);
    map_fini(&snapshots->by_order);
    free(snapshots->folder);
}
