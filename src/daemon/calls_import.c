/* snapshot.import. The files go to a snapshot's draft, so releasing that undoes everything. */
#include "daemon/routes.h"

#include "archive/head.h"
#include "archive/reader.h"
#include "base/mem.h"
#include "daemon/transfer.h"
#include "rpc/value.h"
#include "store/snapshot.h"

struct importer {
    struct transfer transfer;
    struct hutch_snapshot_import_params *params;
    struct archive_reader reader;
    bool ended, trusted, sealed;
    struct snapshot *snapshot; /* once the head has come */
    struct store_waiter stored;
};

static struct importer *importer_of(struct transfer *transfer)
{
    return container_of(transfer, struct importer, transfer);
}

/* On workers. */

static int step(struct job *job, struct error *err)
{
    struct importer *importer = container_of(job, struct importer, transfer.job);
    const struct settings *settings = importer->transfer.host->settings;
    struct archive_reader *reader = &importer->reader;

    if (archive_reader_step(reader, err) < 0)
        return -1;
    if (!reader->head || reader->folder)
        return 0;
    if (reader->head->image_size > settings->images.size_mib * MiB)
        return error_set(err, HUTCH_ERR_TOO_LARGE,
                         "the archive's image is over %u MiB (images.size)",
                         settings->images.size_mib);
    return archive_key_judge(reader->signer, settings->state_dir, &settings->archives,
                             &importer->trusted, err);
}

static int seal(struct job *job, struct error *err)
{
    struct importer *importer = container_of(job, struct importer, transfer.job);
    struct snapshot *snapshot = importer->snapshot;

    importer->sealed = true;
    return archive_reader_end(&importer->reader, err)
               ?: snapshot_seal(snapshot->draft, *snapshot->row->manifest, err)
               ?: snapshot_finish(snapshot, err);
}

/* On the loop. */

static void finish(struct importer *importer, const struct hutch_snapshot *result)
{
    transfer_finish(&importer->transfer, result);
    archive_reader_fini(&importer->reader);
    rpc_value_free(importer->params);
    free(importer);
}

static void on_erased(struct store_waiter *waiter, const struct error *err)
{
    finish(container_of(waiter, struct importer, stored), NULL);
}

static void abandon(struct transfer *transfer)
{
    struct importer *importer = importer_of(transfer);

    list_remove(&importer->stored.node);
    importer->stored.done = on_erased;
    if (importer->snapshot)
        snapshot_release_and_wait(importer->snapshot, &importer->stored);
    else
        finish(importer, NULL);
}

/* Returns why its processes will not carry on, or NULL. */
static char *explain(const struct importer *importer, const char *signer)
{
    const char *misfit = importer->snapshot->info->incompatible;

    if (importer->reader.head->memory && !importer->trusted)
        return mem_printf("only its disk was imported, so it boots cold: the key that signed it, "
                          "%s, is not in this daemon's list (archives.trusted_keys)",
                          signer);
    return misfit ? mem_printf("it can only boot cold on this host: %s", misfit) : NULL;
}

static void announce(struct importer *importer)
{
    struct snapshot *snapshot = importer->snapshot;
    struct hutch_snapshot info = *snapshot->info;
    char signer[ARCHIVE_KEY_TEXT_SIZE];
    auto_free char *warning = NULL;

    archive_key_spell(importer->reader.signer, signer);
    snapshot_enlist(snapshot);
    events_emit(&importer->transfer.host->events, "snapshot.imported",
                ((struct actor){info.tenant, info.caller}), NULL, "snapshot", info.id, "key",
                signer, "trusted", importer->trusted ? "yes" : "no");
    warning = explain(importer, signer);
    if (warning)
        info.warnings = (struct hutch_strings){(const char **)&warning, 1};
    finish(importer, &info);
    snapshot_release(snapshot);
}

static void on_stored(struct store_waiter *waiter, const struct error *err)
{
    struct importer *importer = container_of(waiter, struct importer, stored);

    if (err)
        transfer_fail(&importer->transfer, err);
    else
        announce(importer);
}

static int draft(struct importer *importer, struct error *err)
{
    struct archive_reader *reader = &importer->reader;
    const struct stored_archive_head *head = reader->head;
    struct host *host = importer->transfer.host;
    struct stored_snapshot_manifest here = vmm_host_describe(&host->vmm);
    auto_value struct stored_snapshot_row *row = NULL;
    struct hutch_snapshot info = {
        .id = "",
        .name = importer->params->name,
        .kind = HUTCH_SNAPSHOT_KIND_IMPORTED,
        .disk_only = !head->memory || !importer->trusted,
        .labels = importer->params->labels,
        .tenant = importer->transfer.tenant,
        .caller = importer->transfer.caller,
    };

    /* A few bytes in each chunk of a vast disk would keep a worker checksumming for an hour. */
    if (capacity_check_size(&host->capacity,
                            (struct vmm_size){head->cpus, head->memory_mib, head->disk_mib},
                            err) < 0)
        return error_wrap(err, "the archive's sandbox could never start here");
    here.kernel = host->boot.release;
    row = archive_head_row(head, info, here);
    importer->snapshot = snapshot_new(&host->snapshots, row, err);
    if (!importer->snapshot)
        return -1;
    reader->folder = importer->snapshot->draft;
    reader->keeps_memory = !info.disk_only;
    reader->reserve_bytes = host->settings->capacity.disk_reserve_mib * MiB;
    return 0;
}

static void advance(struct transfer *transfer)
{
    struct importer *importer = importer_of(transfer);
    struct archive_reader *reader = &importer->reader;
    struct error err;

    if (transfer->busy)
        return;
    if (importer->sealed) {
        snapshot_store(importer->snapshot, NULL);
        store_wait(transfer->host->store, &importer->stored);
    } else if (reader->head && !importer->snapshot && draft(importer, &err) < 0) {
        transfer_fail(transfer, &err);
    } else if (!reader->starved) {
        transfer_submit(transfer, step);
    } else if (transfer->pending.size > 0) {
        buf_append(&reader->in, transfer->pending.data, transfer->pending.size);
        transfer->pending.size = 0;
        rpc_stream_allow(&transfer->stream, RPC_STREAM_WINDOW);
        transfer_submit(transfer, step);
    } else if (importer->ended) {
        rpc_stream_close(&transfer->stream);
        transfer_submit(transfer, seal);
    }
}

static void on_data(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size)
{
    struct transfer *transfer = container_of(stream, struct transfer, stream);

    buf_append(&transfer->pending, data, size);
    transfer_poke(transfer);
}

static void on_end(struct rpc_stream *stream)
{
    struct transfer *transfer = container_of(stream, struct transfer, stream);

    importer_of(transfer)->ended = true;
    transfer_poke(transfer);
}

void daemon_snapshot_import(struct rpc_call *call,
                            const struct hutch_snapshot_import_params *params)
{
    struct importer *importer = mem_new(struct importer);

    importer->transfer = (struct transfer){
        advance, abandon, {.on_data = on_data, .on_end = on_end, .contiguous = true}};
    if (transfer_start(&importer->transfer, call, params->stream) < 0) {
        free(importer);
        return;
    }
    importer->params = rpc_value_copy(call->method->params, params);
    importer->stored.done = on_stored;
    archive_reader_init(&importer->reader);
}
