/* What a peer receives: from bytes to frames, from frames to validated structs, and on. */
#include "rpc/peer_internal.h"

#include "base/clock.h"
#include "base/mem.h"
#include "rpc/decode.h"

#define ZONE_CHUNK_SIZE 1000
#define QUOTE_MAX 64

/* A frame's parts. Those that its type does not have are NULL. */
struct frame {
    uint32_t id;
    const msgpack_object_str *method;
    const msgpack_object *params, *error, *result;
    msgpack_zone *zone;
};

static int compare_name(const msgpack_object_str *given, const char *name)
{
    size_t size = strlen(name);

    /* msgpack-c may give an empty string no address. */
    return memcmp(given->ptr ?: "", name, MIN(given->size, size))
               ?: (given->size > size) - (given->size < size);
}

static int compare_route(const void *name, const void *route)
{
    return compare_name(name, ((const struct rpc_route *)route)->method->name);
}

static int unknown_method(const struct frame *frame, struct error *err)
{
    return error_set(err, HUTCH_ERR_UNKNOWN_METHOD, "unknown method '%.*s'",
                     (int)MIN(frame->method->size, QUOTE_MAX), frame->method->ptr ?: "");
}

static const void *decode_params(const struct rpc_peer *peer, const struct frame *frame,
                                 const struct rpc_method *method, struct error *err)
{
    static const msgpack_object no_params = {.type = MSGPACK_OBJECT_MAP};
    const msgpack_object_array *array = &frame->params->via.array;
    const void *params = NULL;

    if (frame->params->type != MSGPACK_OBJECT_ARRAY || array->size > 1)
        (void)error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "expected an array that holds one map");
    else
        params = rpc_decode(method->params, array->size ? array->ptr : &no_params,
                            peer->service ? RPC_STRICT : RPC_LENIENT, frame->zone, err);
    if (!params)
        error_prefix(err, "%s", method->name);
    return params;
}

/* A failure here is that request's alone. */
static int serve(struct rpc_peer *peer, const struct frame *frame, struct error *err)
{
    const struct rpc_route *route = bsearch(frame->method, peer->service->routes,
                                            peer->service->count, sizeof *route, compare_route);
    const void *params;
    struct rpc_call *call;

    if (!route)
        return unknown_method(frame, err);
    if (peer->calls.count >= RPC_CALLS_MAX)
        return error_set(err, HUTCH_ERR_BUSY, "%d calls are already under way", RPC_CALLS_MAX);
    params = decode_params(peer, frame, route->method, err);
    if (!params)
        return -1;

    call = mem_new(struct rpc_call);
    *call = (struct rpc_call){.peer = peer, .method = route->method, .id = frame->id};
    /* Reading the clock would be a good part of what a ping costs. */
    if (peer->tally && route->method != &rpc_method_ping) {
        call->durations = &peer->tally->durations[route - peer->service->routes];
        call->began_ns = *peer->tally->now_ns;
    }
    map_put(&peer->calls, map_value(call->id), call);
    list_append(&peer->call_list, &call->node);
    if (peer->admit && peer->admit(call, params, err) < 0)
        rpc_fail(call, err);
    else
        route->serve(call, params);
    return 0;
}

static int on_request(struct rpc_peer *peer, const struct frame *frame, struct error *err)
{
    if (!peer->service)
        return error_set(err, HUTCH_ERR_PROTOCOL, "a request came from the serving side");
    if (map_get(&peer->calls, map_value(frame->id)))
        return error_set(err, HUTCH_ERR_PROTOCOL, "request id %u is already in use", frame->id);
    if (serve(peer, frame, err) < 0)
        rpc_send_error(peer, &frame->id, err);
    return 0;
}

static int on_response(struct rpc_peer *peer, const struct frame *frame, struct error *err)
{
    struct rpc_pending *pending = map_get(&peer->requests, map_value(frame->id));
    const struct hutch_error *refusal = NULL;
    const void *result = NULL;

    if (!pending && peer->inherited)
        return 0;
    if (!pending)
        return error_set(err, HUTCH_ERR_PROTOCOL, "reply %u answers no request", frame->id);
    if (frame->error->type == MSGPACK_OBJECT_NIL)
        result = rpc_decode(pending->method->result, frame->result, RPC_LENIENT, frame->zone, err);
    else
        refusal = rpc_decode(&rpc_type_error, frame->error, RPC_LENIENT, frame->zone, err);
    if (!result && !refusal)
        return error_set(err, HUTCH_ERR_PROTOCOL, "a bad reply to %s: %s", pending->method->name,
                         err->message);

    if (refusal)
        (void)error_set(err, refusal->code, "%s", refusal->message);
    rpc_pending_finish(peer, pending, refusal ? err : NULL, result);
    return 0;
}

static int on_cancel(struct rpc_peer *peer, const void *params, struct error *err)
{
    const struct hutch_rpc_cancel_params *cancel = params;
    struct rpc_call *call = map_get(&peer->calls, map_value(cancel->id));

    if (call)
        rpc_call_cancel(call);
    return 0;
}

/* Our notifications are well formed, so the other side only sends this as its last word. */
static int on_error(struct rpc_peer *peer, const void *params, struct error *err)
{
    const struct hutch_error *report = params;

    return error_set(err, report->code, "%s", report->message);
}

static int on_notification(struct rpc_peer *peer, const struct frame *frame, struct error *err)
{
    static const struct {
        const struct rpc_method *method;
        int (*handle)(struct rpc_peer *peer, const void *params, struct error *err);
    } known[] = {
        {&rpc_method_stream_data, rpc_stream_on_data},
        {&rpc_method_stream_credit, rpc_stream_on_credit},
        {&rpc_method_stream_end, rpc_stream_on_end},
        {&rpc_method_rpc_cancel, on_cancel},
        {&rpc_method_rpc_error, on_error},
    };

    for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
        if (compare_name(frame->method, known[i].method->name) == 0) {
            const void *params = decode_params(peer, frame, known[i].method, err);

            /* Going on after a lost piece of a stream would corrupt it. */
            return params ? known[i].handle(peer, params, err) : -1;
        }
    }
    if (peer->service) {
        unknown_method(frame, err);
        rpc_send_error(peer, NULL, err);
    }
    return 0;
}

static bool is_uint32(const msgpack_object *object)
{
    return object->type == MSGPACK_OBJECT_POSITIVE_INTEGER && object->via.u64 <= UINT32_MAX;
}

static bool is_string(const msgpack_object *object)
{
    return object->type == MSGPACK_OBJECT_STR || object->type == MSGPACK_OBJECT_BIN;
}

static int on_frame(struct rpc_peer *peer, const msgpack_object *object, msgpack_zone *zone,
                    struct error *err)
{
    size_t count = object->type == MSGPACK_OBJECT_ARRAY ? object->via.array.size : 0;
    const msgpack_object *part = count > 0 ? object->via.array.ptr : NULL;
    uint64_t type = part && is_uint32(part) ? part->via.u64 : UINT64_MAX;
    struct frame frame = {.zone = zone};

    if (type == RPC_NOTIFICATION && count == 3 && is_string(&part[1])) {
        frame.method = &part[1].via.str;
        frame.params = &part[2];
        return on_notification(peer, &frame, err);
    }
    if (type == RPC_REQUEST && count == 4 && is_uint32(&part[1]) && is_string(&part[2])) {
        frame.id = (uint32_t)part[1].via.u64;
        frame.method = &part[2].via.str;
        frame.params = &part[3];
        return on_request(peer, &frame, err);
    }
    if (type == RPC_RESPONSE && count == 4 && is_uint32(&part[1])) {
        frame.id = (uint32_t)part[1].via.u64;
        frame.error = &part[2];
        frame.result = &part[3];
        return on_response(peer, &frame, err);
    }
    return error_set(err, HUTCH_ERR_INVALID_FRAME,
                     "not a MessagePack-RPC frame; a request is [0, id, method, [{...}]]");
}

/* Reads the id of a request that is too broken to unpack, so that its caller can be answered. */
static bool peek_request_id(const struct buf *in, uint32_t *id)
{
    const uint8_t *at = in->data;
    size_t width;

    if (in->size < 3 || at[0] != 0x94 || at[1] != RPC_REQUEST)
        return false;
    if (at[2] < 0x80) {
        *id = at[2];
        return true;
    }
    width = at[2] >= 0xcc && at[2] <= 0xce ? 1U << (at[2] - 0xcc) : 0;
    if (width == 0 || in->size < 3 + width)
        return false;
    *id = 0;
    for (size_t i = 0; i < width; i++)
        *id = *id << 8 | at[3 + i];
    return true;
}

static void explain(struct rpc_peer *peer, const struct error *err)
{
    uint32_t id;
    bool answerable = peek_request_id(&peer->in, &id) && !map_get(&peer->calls, map_value(id));

    rpc_send_error(peer, answerable ? &id : NULL, err);
}

int rpc_peer_dispatch(struct rpc_peer *peer, struct error *err)
{
    auto_with(msgpack_zone_destroy) msgpack_zone zone;
    uint64_t until_us = peer->slice_us ? clock_steady_us() + peer->slice_us : 0;
    ssize_t size;

    if (!msgpack_zone_init(&zone, ZONE_CHUNK_SIZE))
        abort();
    peer->behind = rpc_peer_is_backed_up(peer);
    if (peer->behind)
        return 0;
    while ((size = frame_scan(&peer->scanner, peer->in.data, peer->in.size, err)) > 0) {
        msgpack_object object = rpc_unpack(peer->in.data, (size_t)size, &zone);

        if (on_frame(peer, &object, &zone, err) < 0)
            break;
        buf_consume(&peer->in, (size_t)size);
        msgpack_zone_clear(&zone);
        peer->behind = rpc_peer_is_backed_up(peer) ||
                       (until_us && peer->in.size > 0 && clock_steady_us() > until_us);
        if (peer->behind)
            return 0;
    }
    if (size == 0)
        return 0;
    if (peer->service)
        explain(peer, err);
    return -1;
}
