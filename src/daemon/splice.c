#include "daemon/splice.h"

static void flush(struct splice *splice)
{
    if (splice->held.size > 0)
        rpc_stream_write(&splice->to, splice->held_offset, splice->held.data, splice->held.size);
    buf_fini(&splice->held);
}

static void note_traffic(struct splice *splice, bool awaited)
{
    if (splice->use)
        use_note_traffic(splice->use, awaited);
}

static void on_room(struct rpc_stream *to)
{
    struct splice *splice = container_of(to, struct splice, to);
    bool starved = splice->from.credit == 0;

    if (rpc_stream_room(to) > 0)
        flush(splice);
    rpc_stream_allow(&splice->from, rpc_stream_room(to));
    if (starved && splice->from.credit > 0)
        note_traffic(splice, true);
}

static void on_data(struct rpc_stream *from, uint64_t offset, const void *data, size_t size)
{
    struct splice *splice = container_of(from, struct splice, from);
    struct buf *held = &splice->held;

    splice->carried += size;
    note_traffic(splice, splice->upload);
    if (held->size == 0 && rpc_stream_room(&splice->to) > 0) {
        rpc_stream_write(&splice->to, offset, data, size);
    } else {
        /* One piece cannot span a gap, so what came before it becomes part of the gap. */
        if (offset != splice->held_offset + held->size)
            buf_fini(held);
        splice->held_offset = offset - held->size;
        buf_append(held, data, size);
    }
    on_room(&splice->to);
}

static void on_end(struct rpc_stream *from)
{
    struct splice *splice = container_of(from, struct splice, from);

    if (!splice->to.peer)
        return;
    flush(splice);
    rpc_stream_end(&splice->to);
    note_traffic(splice, splice->upload);
    /* The call may last for days, and a link has only so many streams. */
    if (!splice->upload)
        rpc_stream_close(from);
}

int splice_open_client(struct splice *splice, bool upload, struct rpc_peer *client, uint32_t id,
                       struct error *err)
{
    splice->upload = upload;
    splice->from.on_data = on_data;
    splice->from.on_end = on_end;
    splice->from.contiguous = upload;
    splice->to.on_room = on_room;
    return rpc_stream_open(upload ? &splice->from : &splice->to, client, id, err);
}

int splice_open_guest(struct splice *splice, struct rpc_peer *guest, uint32_t *id,
                      struct error *err)
{
    struct rpc_stream *end = splice->upload ? &splice->to : &splice->from;

    if (rpc_stream_open(end, guest, 0, err) < 0)
        return -1;
    *id = end->id;
    return 0;
}

void splice_start(struct splice *splice)
{
    if (splice->from.ended)
        on_end(&splice->from);
    else if (splice->held.size > 0)
        on_room(&splice->to);
}

void splice_close(struct splice *splice)
{
    flush(splice);
    rpc_stream_close(&splice->from);
    rpc_stream_close(&splice->to);
}
