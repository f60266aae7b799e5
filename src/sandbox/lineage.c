#include "sandbox/lineage.h"

#include "base/text.h"
#include "sandbox/row.h"
#include "sandbox/sandbox.h"

const struct sandbox *lineage_sleeper(const struct snapshot *snapshot)
{
    list_each (sandbox, &snapshot->snapshots->host->sandboxes.all, struct sandbox, node) {
        if (sandbox->resting == snapshot)
            return sandbox;
    }
    return NULL;
}

void lineage_delete(struct snapshot *snapshot, const char *caller, const char *reason)
{
    struct host *host = snapshot->snapshots->host;
    const struct hutch_snapshot *info = snapshot->info;

    list_each (child, &host->snapshots.all, struct snapshot, node) {
        if (text_equal(child->info->parent, info->id))
            snapshot_store(child, info->parent);
    }
    list_each (child, &host->sandboxes.all, struct sandbox, node) {
        if (text_equal(child->info->parent, info->id)) {
            sandbox_set_parent(child, info->parent);
            sandbox_save(child);
        }
    }
    pools_forget(&host->pools, snapshot);
    snapshot_delist(snapshot, caller, reason);
}

bool lineage_is(const struct snapshot *snapshot, const char *sandbox, enum hutch_snapshot_kind kind)
{
    return snapshot->listed && snapshot->info->kind == kind &&
           text_equal(snapshot->info->sandbox, sandbox);
}

static bool has_offspring(const struct host *host, const struct snapshot *snapshot)
{
    list_each (sandbox, &host->sandboxes.all, struct sandbox, node) {
        if (text_equal(sandbox->info->origin, snapshot->info->id))
            return true;
    }
    return false;
}

static bool is_garbage(const struct host *host, const struct snapshot *snapshot)
{
    const struct hutch_snapshot *info = snapshot->info;

    switch (info->kind) {
    case HUTCH_SNAPSHOT_KIND_FORK:
        return !has_offspring(host, snapshot);
    case HUTCH_SNAPSHOT_KIND_CHECKPOINT:
    case HUTCH_SNAPSHOT_KIND_SUSPEND:
    case HUTCH_SNAPSHOT_KIND_SALVAGE:
        return !registry_find(&host->sandboxes, info->tenant, info->sandbox);
    default:
        return info->ephemeral && !list_linked(&snapshot->owner_node);
    }
}

static void collect(struct host *host, struct snapshot *snapshot)
{
    if (snapshot && snapshot->listed && is_garbage(host, snapshot) && !lineage_sleeper(snapshot))
        lineage_delete(snapshot, CALLER_DAEMON, "unused");
}

void lineage_collect(struct host *host, const char *id)
{
    collect(host, snapshots_get(&host->snapshots, id));
}

void lineage_bury(struct host *host, const struct hutch_sandbox *sandbox)
{
    list_each (snapshot, &host->snapshots.all, struct snapshot, node) {
        if (text_equal(snapshot->info->sandbox, sandbox->id))
            collect(host, snapshot);
    }
    lineage_collect(host, sandbox->origin);
}

void lineage_collect_all(struct host *host)
{
    list_each (snapshot, &host->snapshots.all, struct snapshot, node)
        collect(host, snapshot);
}
