/*
 * Calls for a guest. The daemon knows nothing about any one of them: it passes the validated
 * parameters to the agent, the validated result back, and splices the streams that the schema
 * marks. While the sandbox is asleep or busy, it holds on to them.
 */
#include "daemon/relay.h"

#include "base/mem.h"
#include "base/text.h"
#include "daemon/audit.h"
#include "daemon/routes.h"
#include "daemon/server.h"
#include "daemon/splice.h"
#include "rpc/encode.h"
#include "rpc/value.h"
#include "sandbox/sandbox.h"

#include <assert.h>

#define SPLICES_MAX 3
/* The rest are kept for the daemon's own calls, the heartbeat among them. */
#define GUEST_CALLS_MAX (RPC_CALLS_MAX - 24)
#define CANCEL_TIMEOUT_MS 5000

struct relay {
    struct rpc_call *call;
    struct server *server;
    struct use use;
    struct buf held;        /* the parameters, encoded, while it waits */
    struct lease lease;     /* for those */
    struct rpc_peer *guest; /* once it has been sent */
    uint32_t request;
    ev_timer patience; /* for the answer to a call that was cancelled */
    struct audit *audit;
    size_t splice_count;
    struct splice splices[SPLICES_MAX];
};

static void drop_held(struct relay *relay)
{
    lease_end(&relay->lease);
    buf_fini(&relay->held);
}

static void finish(struct relay *relay, const struct error *err, const void *result)
{
    struct audit_end end = {result, err, .abandoned = !relay->call->peer};

    ev_timer_stop(relay->server->loop, &relay->patience);
    for (size_t i = 0; i < relay->splice_count; i++) {
        end.streamed += relay->splices[i].carried;
        end.uploaded += relay->splices[i].upload ? relay->splices[i].carried : 0;
        splice_close(&relay->splices[i]);
    }
    drop_held(relay);
    use_end(&relay->use);
    audit_end(relay->audit, end);
    if (err)
        rpc_fail(relay->call, err);
    else
        rpc_reply(relay->call, result);
    free(relay);
}

/* The others are news of the sandbox, the connection or the host, which is ours to give. */
static bool guest_may_say(enum hutch_code code)
{
    return code != HUTCH_ERR_SANDBOX_NOT_FOUND && code != HUTCH_ERR_SANDBOX_FAILED &&
           code != HUTCH_ERR_DESTROYED && code != HUTCH_ERR_SUSPENDED &&
           code != HUTCH_ERR_UNAVAILABLE && code != HUTCH_ERR_PROTOCOL &&
           code != HUTCH_ERR_INVALID_FRAME && code != HUTCH_ERR_DRAINING &&
           code != HUTCH_ERR_QUOTA_EXCEEDED && code != HUTCH_ERR_NO_CAPACITY;
}

const struct error *relay_vet(const struct rpc_peer *guest, const struct error *err,
                              struct error *spare)
{
    if (!err || guest->closed || guest_may_say(err->code))
        return err;
    (void)error_set(spare, HUTCH_ERR_INTERNAL, "the guest says: %s", err->message);
    return spare;
}

int relay_check_room(const struct rpc_peer *guest, struct error *err)
{
    if (guest->requests.count >= GUEST_CALLS_MAX)
        return error_set(err, HUTCH_ERR_BUSY, "the sandbox has %d calls under way",
                         GUEST_CALLS_MAX);
    return 0;
}

static void on_reply(void *arg, const struct error *err, const void *result)
{
    struct relay *relay = arg;
    struct error spare;

    finish(relay, relay_vet(relay->guest, err, &spare), result);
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
    struct error err;

    if (!relay->guest) {
        (void)error_set(&err, HUTCH_ERR_CANCELLED, "%s was cancelled", call->method->name);
        finish(relay, &err, NULL);
        return;
    }
    rpc_cancel(relay->guest, relay->request);
    if (call->peer)
        ev_timer_start(relay->server->loop, &relay->patience);
    else
        on_patience_lost(relay->server->loop, &relay->patience, 0);
}

static uint32_t stream_in(const void *params, const struct rpc_field *field)
{
    bool is_stream = field->kind == RPC_UPLOAD || field->kind == RPC_DOWNLOAD;

    return is_stream ? *(const uint32_t *)((const char *)params + field->offset) : 0;
}

/* At once, since the client may use its streams before the guest has heard of the call. */
static int receive(struct relay *relay, const void *params, struct error *err)
{
    const struct rpc_type *type = relay->call->method->params;

    for (const struct rpc_field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        uint32_t id = stream_in(params, field);

        if (field->kind == RPC_BOOL && text_equal(field->name, "service"))
            relay->use.service = *(const bool *)((const char *)params + field->offset);
        assert(!id || relay->splice_count < SPLICES_MAX);
        if (id && splice_open_client(&relay->splices[relay->splice_count++],
                                     field->kind == RPC_UPLOAD, relay->call->peer, id, err) < 0)
            return -1;
    }
    return 0;
}

static int forward(struct relay *relay, const void *params, struct error *err)
{
    struct sandbox *sandbox = relay->use.sandbox;
    struct rpc_peer *guest = &sandbox->machine->link.peer;
    const struct rpc_method *method = relay->call->method;
    const struct rpc_type *type = method->params;
    auto_free char *copy = memcpy(mem_zalloc(type->size), params, type->size);
    struct splice *splice = relay->splices;
    auto_buf struct buf env = {0};

    if (relay_check_room(guest, err) < 0)
        return -1;
    for (size_t i = 0; i < type->field_count; i++) {
        void *field = copy + type->fields[i].offset;

        /* Added here and not kept in the guest, placeholders are always those of the present
         * grants. */
        if (type->fields[i].kind == RPC_ENV)
            grants_extend_env(sandbox, field, &env);
        if (stream_in(params, &type->fields[i]) &&
            splice_open_guest(splice++, guest, field, err) < 0)
            return -1;
    }
    if (rpc_request(guest, method, copy, on_reply, relay, &relay->request, err) < 0)
        return -1;

    relay->guest = guest;
    for (size_t i = 0; i < relay->splice_count; i++) {
        splice_start(&relay->splices[i]);
        if (method == &rpc_method_port_connect)
            relay->splices[i].use = &relay->use;
    }
    relay->audit = audit_begin(&sandbox->host->events, client_of(relay->call)->actor,
                               sandbox->info->id, method, params);
    return 0;
}

static int hold(struct relay *relay, const void *params, struct error *err)
{
    rpc_encode(&relay->held, relay->call->method->params, params);
    return lease_take(&relay->lease, client_of(relay->call)->account, SHARE_WAITING,
                      relay->held.size, err);
}

static void on_ready(struct use *use, const struct error *refusal)
{
    struct relay *relay = container_of(use, struct relay, use);
    const struct rpc_type *type = relay->call->method->params;
    struct error err;
    auto_value void *params =
        refusal ? NULL : rpc_value_parse(type, relay->held.data, relay->held.size, &err);

    drop_held(relay);
    if (!params || forward(relay, params, &err) < 0)
        finish(relay, refusal ?: &err, NULL);
}

void daemon_relay(struct rpc_call *call, const char *sandbox_name, const void *params)
{
    struct sandbox *sandbox = call_find_sandbox(call, sandbox_name);
    struct relay *relay;
    struct error err;
    int waits;

    if (!sandbox)
        return;
    relay = call->arg = mem_new(struct relay);
    relay->call = call;
    relay->server = client_of(call)->server;
    relay->use.ready = on_ready;
    ev_timer_init(&relay->patience, on_patience_lost,
                  engine_seconds(&sandbox->host->engine, CANCEL_TIMEOUT_MS), 0);
    call->on_cancel = on_cancel;
    waits = receive(relay, params, &err) ?: use_begin(&relay->use, sandbox, &err);
    if (waits < 0 || (waits ? hold : forward)(relay, params, &err) < 0)
        finish(relay, &err, NULL);
}
