/*
 * Uploads and downloads. Users hold ids and never pointers, and the call that names a stream owns
 * it, so there is nothing for them to free and nothing that can dangle.
 */
#include "clients/c/client.h"

#include "base/mem.h"
#include "rpc/frame.h"
#include "rpc/stream.h"
#include "rpc/value.h"

_Static_assert(HUTCH_STREAM_WINDOW == RPC_STREAM_WINDOW, "the public header has the wrong window");

struct stream {
    struct rpc_stream rpc;
    enum rpc_kind kind; /* RPC_UPLOAD or RPC_DOWNLOAD */
    hutch_data_fn *on_data;
    hutch_end_fn *on_end;
    hutch_room_fn *on_room;
    void *arg;

    bool claimed;
    bool held;       /* a download's */
    bool announced;  /* an upload's: `on_room` has run */
    bool ends_early; /* an upload's: it was ended before its call started */
    struct list node;
};

static struct stream *find(struct hutch *hutch, uint32_t id, enum rpc_kind kind)
{
    struct rpc_stream *rpc = map_get(&hutch->peer.streams, map_value(id));
    struct stream *stream = rpc ? container_of(rpc, struct stream, rpc) : NULL;

    return stream && stream->kind == kind ? stream : NULL;
}

static uint32_t open_stream(struct hutch *hutch, const struct stream *model)
{
    struct stream *stream = mem_new(struct stream);
    struct error err;

    *stream = *model;
    if (client_check_connected(hutch, &err) < 0 ||
        rpc_stream_open(&stream->rpc, &hutch->peer, 0, &err) < 0) {
        free(stream);
        client_fail(hutch, &err);
        return 0;
    }
    list_append(&hutch->unclaimed, &stream->node);
    return stream->rpc.id;
}

int streams_claim(struct hutch *hutch, const struct rpc_type *type, const void *params,
                  struct list *claimed, struct error *err)
{
    int status = 0;

    for (size_t i = 0; params && i < type->field_count; i++) {
        const struct rpc_field *field = &type->fields[i];
        struct stream *stream;
        uint32_t id;

        if (field->kind != RPC_UPLOAD && field->kind != RPC_DOWNLOAD)
            continue;
        id = *(const uint32_t *)((const char *)params + field->offset);
        stream = find(hutch, id, field->kind);
        if (stream && !stream->claimed) {
            stream->claimed = true;
            /* Having the upload count as stalled gets it its first on_room(). */
            stream->rpc.stalled = field->kind == RPC_UPLOAD;
            list_remove(&stream->node);
            list_append(claimed, &stream->node);
        } else if (id != 0 && !hutch->peer.closed) {
            status = error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s: %u is not an unused %s",
                               field->name, id, field->kind == RPC_UPLOAD ? "upload" : "download");
        }
    }
    return status;
}

void streams_free(struct list *streams)
{
    list_each (stream, streams, struct stream, node) {
        rpc_stream_close(&stream->rpc);
        free(stream);
    }
    list_init(streams);
}

static void grant_credit(struct stream *stream)
{
    if (!stream->held)
        rpc_stream_allow(&stream->rpc, RPC_STREAM_WINDOW);
}

static void deliver_data(struct rpc_stream *rpc, uint64_t offset, const void *data, size_t size)
{
    struct stream *stream = container_of(rpc, struct stream, rpc);

    /* Only a call's ownership keeps the stream alive, whatever the callback does. */
    if (!stream->claimed)
        return;
    if (stream->on_data)
        stream->on_data(stream->arg, offset, data, size);
    grant_credit(stream);
}

static void deliver_end(struct rpc_stream *rpc)
{
    struct stream *stream = container_of(rpc, struct stream, rpc);

    if (stream->claimed && stream->on_end)
        stream->on_end(stream->arg, rpc->id);
}

uint32_t hutch_download_open(struct hutch *hutch, hutch_data_fn *on_data, void *arg)
{
    return open_stream(hutch, &(struct stream){.rpc.on_data = deliver_data,
                                               .rpc.on_end = deliver_end,
                                               .kind = RPC_DOWNLOAD,
                                               .on_data = on_data,
                                               .arg = arg});
}

void hutch_download_on_end(struct hutch *hutch, uint32_t stream, hutch_end_fn *on_end)
{
    struct stream *download = find(hutch, stream, RPC_DOWNLOAD);

    if (download)
        download->on_end = on_end;
}

void hutch_download_hold(struct hutch *hutch, uint32_t stream, bool held)
{
    struct stream *download = find(hutch, stream, RPC_DOWNLOAD);

    if (!download)
        return;
    download->held = held;
    grant_credit(download);
}

static void announce_room(struct rpc_stream *rpc)
{
    struct stream *stream = container_of(rpc, struct stream, rpc);

    stream->announced = true;
    if (stream->ends_early)
        rpc_stream_end(rpc);
    if (stream->on_room && !rpc->ended)
        stream->on_room(stream->arg, rpc->id);
}

uint32_t hutch_upload_open(struct hutch *hutch, hutch_room_fn *on_room, void *arg)
{
    return open_stream(hutch, &(struct stream){.rpc.on_room = announce_room,
                                               .kind = RPC_UPLOAD,
                                               .on_room = on_room,
                                               .arg = arg});
}

static size_t room(struct stream *upload)
{
    size_t size;

    /* The daemon drops whatever it gets for a stream before the call that names it. */
    if (!upload || !upload->claimed || upload->ends_early)
        return 0;
    size = rpc_stream_room(&upload->rpc);
    upload->rpc.stalled |= !upload->announced;
    return size;
}

size_t hutch_upload_room(struct hutch *hutch, uint32_t stream)
{
    return room(find(hutch, stream, RPC_UPLOAD));
}

size_t hutch_upload_write(struct hutch *hutch, uint32_t stream, const void *data, size_t size)
{
    struct stream *upload = find(hutch, stream, RPC_UPLOAD);
    size_t taken = 0;

    /* A short write ends by finding no room, which is what asks for the next on_room(). */
    for (size_t step; taken < size && (step = room(upload)) > 0; taken += step) {
        step = MIN(step, size - taken);
        rpc_stream_write(&upload->rpc, upload->rpc.offset, (const char *)data + taken, step);
    }
    return taken;
}

void hutch_upload_end(struct hutch *hutch, uint32_t stream)
{
    struct stream *upload = find(hutch, stream, RPC_UPLOAD);

    if (upload && upload->claimed)
        rpc_stream_end(&upload->rpc);
    else if (upload)
        upload->ends_early = true;
}

ptrdiff_t hutch_file_change_parse(const void *data, size_t size,
                                  const struct hutch_file_change **change)
{
    struct error ignored;
    ssize_t whole = frame_scan(&(struct frame_scanner){0}, data, size, &ignored);

    if (whole <= 0)
        return whole;
    *change = rpc_value_parse(&rpc_type_file_change, data, (size_t)whole, &ignored);
    return *change ? whole : -1;
}
