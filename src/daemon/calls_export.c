/* snapshot.export, and the key that it signs with. */
#include "daemon/routes.h"

#include "archive/writer.h"
#include "base/log.h"
#include "base/mem.h"
#include "daemon/transfer.h"
#include "rpc/value.h"

#define AHEAD_MAX MiB /* how far the jobs may be ahead of the client */
#define WRITE_MAX (64 * KiB)

struct exporter {
    struct transfer transfer;
    struct snapshot *snapshot;
    struct stored_snapshot_row *row; /* a copy, since the loop may change the snapshot's */
    struct archive_writer writer;
};

struct key_query {
    struct rpc_call *call;
    const char *state_dir;
    struct job job;
    char text[ARCHIVE_KEY_TEXT_SIZE];
};

/* Damage must not get a signature. */
static int begin(struct job *job, struct error *err)
{
    struct exporter *exporter = container_of(job, struct exporter, transfer.job);

    return snapshot_check(exporter->snapshot, true, err)
               ?: archive_writer_begin(&exporter->writer, exporter->row, exporter->snapshot->folder,
                                       exporter->transfer.host->settings->state_dir, err);
}

static int step(struct job *job, struct error *err)
{
    return archive_writer_step(&container_of(job, struct exporter, transfer.job)->writer, err);
}

static void finish(struct transfer *transfer)
{
    auto_free struct exporter *exporter = container_of(transfer, struct exporter, transfer);
    const struct hutch_snapshot *info = exporter->row->snapshot;

    /* Even a part of an archive is data that has left. */
    events_emit(&transfer->host->events, "snapshot.exported",
                ((struct actor){transfer->tenant, transfer->caller}), info->sandbox, "snapshot",
                info->id, "bytes", log_number(transfer->stream.offset), "error",
                transfer->failure.code ? transfer->failure.message : NULL);
    transfer_finish(transfer, NULL);
    archive_writer_fini(&exporter->writer);
    snapshot_release(exporter->snapshot);
    rpc_value_free(exporter->row);
}

static void send_pending(struct transfer *transfer)
{
    struct rpc_stream *stream = &transfer->stream;
    size_t sent = 0;

    for (size_t room; sent < transfer->pending.size && (room = rpc_stream_room(stream));) {
        size_t size = MIN(MIN(room, WRITE_MAX), transfer->pending.size - sent);

        rpc_stream_write(stream, stream->offset, transfer->pending.data + sent, size);
        sent += size;
    }
    buf_consume(&transfer->pending, sent);
}

static void advance(struct transfer *transfer)
{
    struct archive_writer *writer = &container_of(transfer, struct exporter, transfer)->writer;

    if (!transfer->busy) {
        buf_append(&transfer->pending, writer->out.data, writer->out.size);
        writer->out.size = 0;
    }
    send_pending(transfer);
    if (transfer->busy)
        return;
    if (!writer->done && transfer->pending.size < AHEAD_MAX)
        transfer_submit(transfer, step);
    else if (transfer->pending.size == 0)
        finish(transfer);
}

static void on_room(struct rpc_stream *stream)
{
    transfer_poke(container_of(stream, struct transfer, stream));
}

void daemon_snapshot_export(struct rpc_call *call,
                            const struct hutch_snapshot_export_params *params)
{
    struct snapshot *snapshot = call_find_snapshot(call, params->snapshot);
    struct exporter *exporter = mem_new(struct exporter);

    exporter->transfer = (struct transfer){advance, finish, {.on_room = on_room}};
    if (!snapshot || transfer_start(&exporter->transfer, call, params->stream) < 0) {
        free(exporter);
        return;
    }
    exporter->snapshot = snapshot_hold(snapshot);
    exporter->row = rpc_value_copy(&rpc_type_snapshot_row, snapshot->row);
    transfer_submit(&exporter->transfer, begin);
}

static int read_key(struct job *job, struct error *err)
{
    struct key_query *query = container_of(job, struct key_query, job);
    auto_with(archive_key_fini) struct archive_key key = {0};

    if (archive_key_open(&key, query->state_dir, err) < 0)
        return -1;
    archive_key_spell(key.public, query->text);
    return 0;
}

static void on_key_read(struct job *job, const struct error *err)
{
    auto_free struct key_query *query = container_of(job, struct key_query, job);

    if (err)
        rpc_fail(query->call, err);
    else
        rpc_reply(query->call, &(struct hutch_snapshot_key_result){query->text});
}

void daemon_snapshot_key(struct rpc_call *call, const struct hutch_empty *params)
{
    struct key_query *query = mem_new(struct key_query);

    *query = (struct key_query){
        call, host_of(call)->settings->state_dir, {read_key, on_key_read, call_due_us(call)}};
    workers_submit(host_of(call)->clerks, &query->job);
}
