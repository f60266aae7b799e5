#include "rpc/stream.h"

#include "rpc/peer_internal.h"

#include <assert.h>
#include <inttypes.h>

/* Credit is the other side's word. This is what holds if it grants plenty and reads nothing. */
#define BACKLOG_MAX (512 * KiB)
#define PIECE_SIZE (32 * KiB)
#define CREDIT_MAX (1ULL << 40)
#define GRANT_MIN (RPC_STREAM_WINDOW / 4)

int rpc_stream_open(struct rpc_stream *stream, struct rpc_peer *peer, uint32_t id,
                    struct error *err)
{
    if (peer->closed)
        return error_set(err, HUTCH_ERR_UNAVAILABLE, "the connection is closed");
    if (peer->streams.count >= RPC_STREAMS_MAX)
        return error_set(err, HUTCH_ERR_BUSY, "%d streams are already open", RPC_STREAMS_MAX);
    if (id != 0 && map_get(&peer->streams, map_value(id)))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "stream %u is already in use", id);
    while (id == 0 || map_get(&peer->streams, map_value(id)))
        id = ++peer->last_stream;

    stream->peer = peer;
    stream->id = id;
    stream->credit = RPC_STREAM_WINDOW;
    stream->offset = stream->out_end = 0;
    stream->ended = stream->stalled = false;
    map_put(&peer->streams, map_value(stream->id), stream);
    list_append(&peer->stream_list, &stream->node);
    return 0;
}

void rpc_stream_close(struct rpc_stream *stream)
{
    if (!stream->peer)
        return;
    map_take(&stream->peer->streams, map_value(stream->id));
    list_remove(&stream->node);
    stream->peer = NULL;
}

static size_t space_in_peer(const struct rpc_stream *stream)
{
    const struct rpc_peer *peer = stream->peer;

    if (peer->out.size >= BACKLOG_MAX)
        return 0;
    if (!peer->bulk_max)
        return RPC_STREAM_WINDOW;
    if (peer->out.size < peer->bulk_max)
        return MAX(peer->bulk_max - peer->out.size, PIECE_SIZE);
    return stream->out_end <= peer->out_start ? PIECE_SIZE : 0;
}

size_t rpc_stream_room(struct rpc_stream *stream)
{
    size_t allowed = MIN(stream->credit, RPC_STREAM_WINDOW), space;

    if (!stream->peer || stream->ended)
        return 0;
    space = space_in_peer(stream);
    stream->stalled = space == 0 || space < allowed;
    return MIN(space, allowed);
}

void rpc_stream_write(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size)
{
    struct hutch_stream_data_params params = {stream->id, offset, {data, size}};

    if (!stream->peer)
        return;
    assert(size <= stream->credit && offset >= stream->offset);
    stream->credit -= size;
    stream->offset = offset + size;
    rpc_notify(stream->peer, &rpc_method_stream_data, &params);
    stream->out_end = stream->peer->out_start + stream->peer->out.size;
}

void rpc_stream_end(struct rpc_stream *stream)
{
    if (!stream->peer || stream->ended)
        return;
    stream->ended = true;
    rpc_notify(stream->peer, &rpc_method_stream_end, &(struct hutch_stream_end_params){stream->id});
}

void rpc_stream_allow(struct rpc_stream *stream, size_t space)
{
    uint64_t target = MIN(space, RPC_STREAM_WINDOW);
    struct hutch_stream_credit_params grant = {.stream = stream->id};

    if (!stream->peer || stream->ended || target <= stream->credit)
        return;
    if (target - stream->credit < GRANT_MIN && stream->credit > 0)
        return;
    grant.bytes = (uint32_t)(target - stream->credit);
    stream->credit = target;
    rpc_notify(stream->peer, &rpc_method_stream_credit, &grant);
}

static struct rpc_stream *first_stalled(struct rpc_peer *peer)
{
    list_each (stream, &peer->stream_list, struct rpc_stream, node) {
        if (stream->stalled)
            return stream;
    }
    return NULL;
}

void rpc_peer_drained(struct rpc_peer *peer)
{
    struct rpc_stream *stream;
    size_t turns = 0;

    list_each (waiting, &peer->stream_list, struct rpc_stream, node)
        turns += waiting->stalled;
    /* Each goes to the back of the line, and may close any other, so look afresh every time. */
    while (turns-- > 0 && peer->out.size < BACKLOG_MAX && (stream = first_stalled(peer))) {
        stream->stalled = false;
        list_remove(&stream->node);
        list_append(&peer->stream_list, &stream->node);
        stream->on_room(stream);
    }
}

static int violation(uint32_t id, const char *what, struct error *err)
{
    return error_set(err, HUTCH_ERR_PROTOCOL, "stream %u: %s", id, what);
}

int rpc_stream_on_data(struct rpc_peer *peer, const void *params, struct error *err)
{
    const struct hutch_stream_data_params *piece = params;
    struct rpc_stream *stream = map_get(&peer->streams, map_value(piece->stream));

    if (!stream)
        return 0;
    if (!stream->on_data || stream->ended)
        return violation(stream->id, "data after its end, or against its direction", err);
    if (piece->data.size > stream->credit)
        return violation(stream->id, "data beyond its credit", err);
    if (piece->offset < stream->offset || piece->offset > INT64_MAX ||
        (stream->contiguous && piece->offset != stream->offset))
        return error_set(err, HUTCH_ERR_PROTOCOL, "stream %u: offset %" PRIu64 " after %" PRIu64,
                         stream->id, piece->offset, stream->offset);
    if (piece->data.size == 0)
        return 0;

    stream->credit -= piece->data.size;
    stream->offset = piece->offset + piece->data.size;
    stream->on_data(stream, piece->offset, piece->data.data, piece->data.size);
    return 0;
}

int rpc_stream_on_credit(struct rpc_peer *peer, const void *params, struct error *err)
{
    const struct hutch_stream_credit_params *grant = params;
    struct rpc_stream *stream = map_get(&peer->streams, map_value(grant->stream));

    if (!stream)
        return 0;
    if (!stream->on_room)
        return violation(stream->id, "credit from its sender", err);
    stream->credit = MIN(stream->credit + grant->bytes, CREDIT_MAX);
    stream->on_room(stream);
    return 0;
}

int rpc_stream_on_end(struct rpc_peer *peer, const void *params, struct error *err)
{
    const struct hutch_stream_end_params *end = params;
    struct rpc_stream *stream = map_get(&peer->streams, map_value(end->stream));

    if (!stream)
        return 0;
    if (!stream->on_data || stream->ended)
        return violation(stream->id, "a second end, or one from its receiver", err);
    stream->ended = true;
    if (stream->on_end)
        stream->on_end(stream);
    return 0;
}
