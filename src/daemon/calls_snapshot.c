/* The methods that look after the catalogue of snapshots. */
#include "daemon/routes.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "daemon/listing.h"
#include "daemon/server.h"
#include "sandbox/lineage.h"
#include "sandbox/sandbox.h"

struct deletion {
    struct rpc_call *call;
    struct store_waiter erased;
};

struct snapshot *call_find_snapshot(struct rpc_call *call, const char *id_or_name)
{
    struct error err;
    struct snapshot *snapshot =
        snapshots_find(&host_of(call)->snapshots, client_of(call)->actor.tenant, id_or_name, &err);

    if (!snapshot)
        rpc_fail(call, &err);
    return snapshot;
}

void daemon_snapshot_get(struct rpc_call *call, const struct hutch_snapshot_ref *params)
{
    struct snapshot *snapshot = call_find_snapshot(call, params->snapshot);

    if (snapshot)
        rpc_reply(call, snapshot->info);
}

void daemon_snapshot_list(struct rpc_call *call, const struct hutch_snapshot_list_params *params)
{
    struct host *host = host_of(call);
    const char *tenant = client_of(call)->actor.tenant;
    const struct sandbox *named =
        params->sandbox ? registry_find(&host->sandboxes, tenant, params->sandbox) : NULL;
    const char *of = named ? named->info->id : params->sandbox;
    size_t limit = params->limit ?: LISTING_PAGE_DEFAULT;
    auto_free const struct hutch_snapshot **items = mem_resize(NULL, limit, sizeof(void *));
    struct hutch_snapshot_list_result page = {.snapshots = {items}};
    uint64_t cursor;
    char next[24];

    if (listing_read_cursor(call, params->cursor, &cursor) < 0)
        return;
    for (struct snapshot *snapshot = snapshots_after(&host->snapshots, cursor); snapshot;
         snapshot = snapshots_after(&host->snapshots, snapshot->row->order)) {
        const struct hutch_snapshot *info = snapshot->info;

        if (!snapshot->listed || !text_equal(info->tenant, tenant) ||
            (of && !text_equal(info->sandbox, of)) ||
            (params->kind && info->kind != params->kind) ||
            !listing_has_labels(info->labels, params->labels))
            continue;
        if (page.snapshots.count == limit) {
            page.next = log_format_number(next, cursor);
            break;
        }
        items[page.snapshots.count++] = info;
        cursor = snapshot->row->order;
    }
    rpc_reply(call, &page);
}

static void on_erased(struct store_waiter *waiter, const struct error *err)
{
    auto_free struct deletion *deletion = container_of(waiter, struct deletion, erased);

    if (err)
        rpc_refuse(deletion->call, err->code,
                   "the snapshot is gone, but may be back after a restart: %s", err->message);
    else
        rpc_reply(deletion->call, NULL);
}

void daemon_snapshot_delete(struct rpc_call *call, const struct hutch_snapshot_ref *params)
{
    struct snapshot *snapshot = call_find_snapshot(call, params->snapshot);
    const struct sandbox *sleeper = snapshot ? lineage_sleeper(snapshot) : NULL;
    struct deletion *deletion;

    if (sleeper)
        rpc_refuse(call, HUTCH_ERR_INVALID_STATE,
                   "sandbox %s will wake from snapshot %s; resume or destroy it first",
                   sleeper->info->id, snapshot->info->id);
    if (!snapshot || sleeper)
        return;
    deletion = mem_new(struct deletion);
    *deletion = (struct deletion){call, {on_erased}};
    lineage_delete(snapshot_hold(snapshot), client_of(call)->actor.caller, "requested");
    snapshot_release_and_wait(snapshot, &deletion->erased);
}
