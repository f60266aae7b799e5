/* A peer's bookkeeping, and everything that it sends. dispatch.c has what it receives. */
#include "rpc/peer_internal.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/encode.h"
#include "rpc/stream.h"

void rpc_peer_init(struct rpc_peer *peer, const struct rpc_service *service,
                   void (*on_output)(struct rpc_peer *peer))
{
    *peer = (struct rpc_peer){
        .service = service, .on_output = on_output, .params_protocol = HUTCH_PROTOCOL};
    list_init(&peer->call_list);
    list_init(&peer->request_list);
    list_init(&peer->stream_list);
}

static void detach_call(struct rpc_call *call)
{
    if (call->peer)
        map_take(&call->peer->calls, map_value(call->id));
    list_remove(&call->node);
    call->peer = NULL;
}

void rpc_call_cancel(struct rpc_call *call)
{
    if (call->on_cancel)
        take_ptr(call->on_cancel)(call);
}

void rpc_pending_finish(struct rpc_peer *peer, struct rpc_pending *pending, const struct error *err,
                        const void *result)
{
    map_take(&peer->requests, map_value(pending->id));
    list_remove(&pending->node);
    if (pending->on_reply)
        pending->on_reply(pending->arg, err, result);
    free(pending);
}

void rpc_peer_close(struct rpc_peer *peer, const struct error *why)
{
    struct rpc_pending *pending;
    struct rpc_call *call;

    peer->closed = true;
    list_each (stream, &peer->stream_list, struct rpc_stream, node)
        rpc_stream_close(stream);
    while ((call = list_first(&peer->call_list, struct rpc_call, node))) {
        detach_call(call);
        rpc_call_cancel(call);
    }
    while ((pending = list_first(&peer->request_list, struct rpc_pending, node)))
        rpc_pending_finish(peer, pending, why, NULL);

    map_fini(&peer->calls);
    map_fini(&peer->requests);
    map_fini(&peer->streams);
    buf_fini(&peer->in);
    buf_fini(&peer->out);
}

static void pack_call(struct rpc_peer *peer, const uint32_t *id, const struct rpc_method *method,
                      const void *params)
{
    msgpack_packer packer = rpc_packer(&peer->out);

    msgpack_pack_array(&packer, id ? 4 : 3);
    msgpack_pack_uint8(&packer, id ? RPC_REQUEST : RPC_NOTIFICATION);
    if (id)
        msgpack_pack_uint32(&packer, *id);
    msgpack_pack_str_with_body(&packer, method->name, strlen(method->name));
    msgpack_pack_array(&packer, 1);
    rpc_encode_as_of(id ? peer->params_protocol : HUTCH_PROTOCOL, &peer->out, method->params,
                     params);
}

static void pack_response(struct rpc_peer *peer, uint32_t id, bool failed,
                          const struct rpc_type *type, const void *value)
{
    msgpack_packer packer = rpc_packer(&peer->out);

    msgpack_pack_array(&packer, 4);
    msgpack_pack_uint8(&packer, RPC_RESPONSE);
    msgpack_pack_uint32(&packer, id);
    if (!failed)
        msgpack_pack_nil(&packer);
    rpc_encode(&peer->out, type, value);
    if (failed)
        msgpack_pack_nil(&packer);
}

/* Takes back the frame that begins at `start` if the other side would have to refuse it. */
static int check_frame(struct rpc_peer *peer, size_t start, struct error *err)
{
    struct frame_scanner scanner = {0};

    if (frame_scan(&scanner, peer->out.data + start, peer->out.size - start, err) >= 0)
        return 0;
    peer->out.size = start;
    return -1;
}

int rpc_request(struct rpc_peer *peer, const struct rpc_method *method, const void *params,
                rpc_reply_fn *on_reply, void *arg, uint32_t *id, struct error *err)
{
    size_t start = peer->out.size;
    struct rpc_pending *pending;

    if (peer->closed)
        return error_set(err, HUTCH_ERR_UNAVAILABLE, "the connection is closed");
    if (peer->requests.count >= RPC_CALLS_MAX)
        return error_set(err, HUTCH_ERR_BUSY, "%d calls are already under way", RPC_CALLS_MAX);
    if (peer->out.size >= RPC_BACKLOG_MAX)
        return error_set(err, HUTCH_ERR_BUSY, "%zu bytes of earlier calls are still on their way",
                         peer->out.size);
    do
        peer->last_request++;
    while (peer->last_request == 0 || map_get(&peer->requests, map_value(peer->last_request)));

    pack_call(peer, &peer->last_request, method, params);
    if (check_frame(peer, start, err) < 0)
        return -1;

    pending = mem_new(struct rpc_pending);
    *pending = (struct rpc_pending){method, peer->last_request, on_reply, arg};
    map_put(&peer->requests, map_value(pending->id), pending);
    list_append(&peer->request_list, &pending->node);
    if (id)
        *id = pending->id;
    peer->on_output(peer);
    return 0;
}

void rpc_cancel(struct rpc_peer *peer, uint32_t id)
{
    if (map_get(&peer->requests, map_value(id)))
        rpc_notify(peer, &rpc_method_rpc_cancel, &(struct hutch_rpc_cancel_params){id});
}

void rpc_forget(struct rpc_peer *peer, uint32_t id)
{
    struct rpc_pending *pending = map_get(&peer->requests, map_value(id));

    if (pending)
        pending->on_reply = NULL;
}

void rpc_notify(struct rpc_peer *peer, const struct rpc_method *method, const void *params)
{
    if (peer->closed)
        return;
    pack_call(peer, NULL, method, params);
    peer->on_output(peer);
}

void rpc_send_error(struct rpc_peer *peer, const uint32_t *id, const struct error *err)
{
    struct error text = *err;
    struct hutch_error wire = {
        .code = err->code ?: HUTCH_ERR_INTERNAL,
        .message = text.message,
        .retryable = rpc_code_is_retryable(err->code),
    };

    if (peer->tally)
        peer->tally->errors[wire.code < rpc_enum_code.count ? wire.code : 0]++;
    text_repair(text.message);
    if (id)
        pack_response(peer, *id, true, &rpc_type_error, &wire);
    else
        pack_call(peer, NULL, &rpc_method_rpc_error, &wire);
    peer->on_output(peer);
}

static void end_call(struct rpc_call *call)
{
    if (call->on_answered)
        call->on_answered(call->toll);
    if (call->peer && call->durations)
        histogram_add(call->durations, clock_read_ns(CLOCK_MONOTONIC) - call->began_ns);
    detach_call(call);
    free(call);
}

void rpc_reply(struct rpc_call *call, const void *result)
{
    struct rpc_peer *peer = call->peer;

    if (peer && !peer->closed) {
        size_t start = peer->out.size;
        struct error err;

        pack_response(peer, call->id, false, call->method->result, result);
        if (check_frame(peer, start, &err) < 0)
            rpc_send_error(peer, &call->id, &err);
        else
            peer->on_output(peer);
    }
    end_call(call);
}

void rpc_fail(struct rpc_call *call, const struct error *err)
{
    if (call->peer && !call->peer->closed)
        rpc_send_error(call->peer, &call->id, err);
    end_call(call);
}
