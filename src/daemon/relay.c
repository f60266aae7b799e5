/*
 * Calls for a guest. The daemon knows nothing about any one of them: it passes the validated
 * parameters to the agent, the validated result back, and splices the streams that the schema
 * marks.
 *
 * A splice gives the sender only as much credit as the receiver has room for, so a slow reader
 * slows the writer at the far end. Credit counts bytes and not the frames around them, which make a
 * window of one-byte pieces 45 times larger. So while the receiver is backed up, a splice gathers
 * what arrives into one piece.
 */
#include "daemon/routes.h"

#include "base/mem.h"
#include "daemon/audit.h"
#include "daemon/server.h"
#include "rpc/stream.h"
#include "sandbox/sandbox.h"

#include <assert.h>

#define SPLICES_MAX 3
/* The rest are kept for the daemon's own calls, the heartbeat among them. */
#define GUEST_CALLS_MAX (RPC_CALLS_MAX - 24)
#define CANCEL_TIMEOUT_MS 5000

struct splice {
    struct rpc_stream from, to;
    struct buf held; /* at most a window */
    uint64_t held_offset;
    uint64_t carried;
};

struct relay {
    struct rpc_call *call;
    struct rpc_peer *guest;
    uint32_t request;
    struct ev_loop *loop;
    ev_timer patience; /* for the answer to a call that was cancelled */
    struct audit *audit;
    size_t splice_count;
    struct splice splices[SPLICES_MAX];
};

static void flush(struct splice *splice)
{
    if (splice->held.size > 0)
        rpc_stream_write(&splice->to, splice->held_offset, splice->held.data, splice->held.size);
    buf_fini(&splice->held);
}

static void on_room(struct rpc_stream *to)
{
    struct splice *splice = container_of(to, struct splice, to);

    if (rpc_stream_room(to) > 0)
        flush(splice);
    rpc_stream_allow(&splice->from, rpc_stream_room(to));
}

static void on_data(struct rpc_stream *from, uint64_t offset, const void *data, size_t size)
{
    struct splice *splice = container_of(from, struct splice, from);
    struct buf *held = &splice->held;

    splice->carried += size;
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

    flush(splice);
    rpc_stream_end(&splice->to);
}

/* `*id` is the client's for the stream, and becomes the guest's. */
static int add_splice(struct relay *relay, bool upload, uint32_t *id, struct error *err)
{
    struct splice *splice = &relay->splices[relay->splice_count++];
    struct rpc_stream *outer = upload ? &splice->from : &splice->to;
    struct rpc_stream *inner = upload ? &splice->to : &splice->from;

    assert(relay->splice_count <= SPLICES_MAX);
    splice->from.on_data = on_data;
    splice->from.on_end = upload ? on_end : NULL;
    splice->from.contiguous = upload;
    splice->to.on_room = on_room;
    if (rpc_stream_open(outer, relay->call->peer, *id, err) < 0 ||
        rpc_stream_open(inner, relay->guest, 0, err) < 0)
        return -1;
    *id = inner->id;
    return 0;
}

static void finish(struct relay *relay, const struct error *err, const void *result)
{
    struct audit_end end = {result, err, .abandoned = !relay->call->peer};

    ev_timer_stop(relay->loop, &relay->patience);
    for (size_t i = 0; i < relay->splice_count; i++) {
        end.streamed += relay->splices[i].carried;
        flush(&relay->splices[i]);
        rpc_stream_close(&relay->splices[i].from);
        rpc_stream_close(&relay->splices[i].to);
    }
    audit_end(relay->audit, end);
    if (err)
        rpc_fail(relay->call, err);
    else
        rpc_reply(relay->call, result);
    free(relay);
}

/* Callers act on the other codes as news of the sandbox or the connection, which is ours to give.
 */
static bool guest_may_say(enum hutch_code code)
{
    return code != HUTCH_ERR_SANDBOX_NOT_FOUND && code != HUTCH_ERR_SANDBOX_FAILED &&
           code != HUTCH_ERR_DESTROYED && code != HUTCH_ERR_UNAVAILABLE &&
           code != HUTCH_ERR_PROTOCOL && code != HUTCH_ERR_INVALID_FRAME;
}

static void on_reply(void *arg, const struct error *err, const void *result)
{
    struct relay *relay = arg;
    struct error disowned;

    if (err && !relay->guest->closed && !guest_may_say(err->code)) {
        (void)error_set(&disowned, HUTCH_ERR_INTERNAL, "the guest says: %s", err->message);
        err = &disowned;
    }
    finish(relay, err, result);
}

static void on_patience_lost(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct relay *relay = container_of(watcher, struct relay, patience);
    struct error err;

    rpc_forget(relay->guest, relay->request);
    (void)error_set(&err, HUTCH_ERR_CANCELLED,
                    "%s was cancelled, but the guest has not confirmed it",
                    relay->call->method->name);
    finish(relay, &err, NULL);
}

/* Only the guest knows whether it was too late, so a caller that is still there waits for it. */
static void on_cancel(struct rpc_call *call)
{
    struct relay *relay = call->arg;

    rpc_cancel(relay->guest, relay->request);
    if (call->peer)
        ev_timer_start(relay->loop, &relay->patience);
    else
        on_patience_lost(relay->loop, &relay->patience, 0);
}

static int forward(struct relay *relay, struct sandbox *sandbox, const void *params,
                   struct error *err)
{
    const struct rpc_method *method = relay->call->method;
    const struct rpc_type *type = method->params;
    auto_free char *copy = memcpy(mem_zalloc(type->size), params, type->size);
    auto_buf struct buf env = {0};

    if (sandbox_check_running(sandbox, err) < 0)
        return -1;
    relay->guest = &sandbox->machine->link.peer;
    if (relay->guest->requests.count >= GUEST_CALLS_MAX)
        return error_set(err, HUTCH_ERR_BUSY, "the sandbox has %d calls under way",
                         GUEST_CALLS_MAX);

    for (size_t i = 0; i < type->field_count; i++) {
        enum rpc_kind kind = type->fields[i].kind;
        void *field = copy + type->fields[i].offset;

        /* Added here and not kept in the guest, placeholders are always those of the present
         * grants. */
        if (kind == RPC_ENV)
            grants_extend_env(sandbox, field, &env);
        if ((kind == RPC_UPLOAD || kind == RPC_DOWNLOAD) && *(uint32_t *)field &&
            add_splice(relay, kind == RPC_UPLOAD, field, err) < 0)
            return -1;
    }
    return rpc_request(relay->guest, method, copy, on_reply, relay, &relay->request, err);
}

void daemon_relay(struct rpc_call *call, const char *sandbox_name, const void *params)
{
    struct sandbox *sandbox = call_find_sandbox(call, sandbox_name);
    struct relay *relay;
    struct error err;

    if (!sandbox)
        return;
    relay = call->arg = mem_new(struct relay);
    relay->call = call;
    relay->loop = sandbox->host->loop;
    ev_timer_init(&relay->patience, on_patience_lost,
                  engine_seconds(&sandbox->host->engine, CANCEL_TIMEOUT_MS), 0);
    call->on_cancel = on_cancel;
    if (forward(relay, sandbox, params, &err) < 0)
        finish(relay, &err, NULL);
    else
        relay->audit = audit_begin(&sandbox->host->events, client_of(call)->actor,
                                   sandbox->info->id, call->method, params);
}
