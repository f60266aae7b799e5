/* Calls of any method. The generated stubs only add the types. */
#include "clients/c/client.h"

#include "base/mem.h"
#include "rpc/value.h"

struct call {
    struct hutch *hutch;
    const struct rpc_method *method;
    struct callback callback;
    struct list streams;
};

/* A blocking call's place on its caller's stack. */
struct waiter {
    const struct rpc_type *type;
    const void **result;
    bool answered, failed;
    struct error err;
};

static void deliver(struct call *call, const struct error *err, const void *result)
{
    struct hutch_error error = err ? client_public_error(err) : (struct hutch_error){0};

    if (call->callback.deliver)
        call->callback.deliver(&call->callback, err ? &error : NULL, result);
}

static void wake(const struct callback *callback, const struct hutch_error *error,
                 const void *result)
{
    struct waiter *waiter = callback->arg;

    waiter->answered = true;
    waiter->failed = error != NULL;
    if (error)
        error_format(&waiter->err, error->code, 0, "%s", error->message);
    else if (waiter->result)
        *waiter->result = rpc_value_copy(waiter->type, result);
}

static bool wants_result(const struct callback *callback)
{
    return callback->deliver == wake ? ((struct waiter *)callback->arg)->result != NULL
                                     : callback->deliver != NULL;
}

static void deliver_descriptor(struct call *call, struct hutch_port_open_result result)
{
    int fd = client_take_descriptor(call->hutch);
    struct error err;

    if (fd < 0) {
        error_format(&err, HUTCH_ERR_BUSY, EMFILE, "cannot receive the descriptor");
        deliver(call, &err, NULL);
        return;
    }
    result.descriptor = (uint32_t)fd;
    if (!wants_result(&call->callback))
        close(fd);
    deliver(call, NULL, &result);
}

static void on_reply(void *arg, const struct error *err, const void *result)
{
    auto_free struct call *call = arg;

    streams_free(&call->streams);
    if (result && call->method == &rpc_method_port_open)
        deliver_descriptor(call, *(const struct hutch_port_open_result *)result);
    else
        deliver(call, err, result);
}

uint32_t call_start(struct hutch *hutch, const struct rpc_method *method, const void *params,
                    const struct callback *callback)
{
    struct call *call = mem_new(struct call);
    struct error err;
    uint32_t id;

    call->hutch = hutch;
    call->method = method;
    list_init(&call->streams);
    if (callback)
        call->callback = *callback;
    if (streams_claim(hutch, method->params, params, &call->streams, &err) == 0 &&
        client_check_connected(hutch, &err) == 0 &&
        rpc_request(&hutch->peer, method, params, on_reply, call, &id, &err) == 0)
        return id;

    streams_free(&call->streams);
    free(call);
    client_fail(hutch, &err);
    return 0;
}

void hutch_cancel(struct hutch *hutch, uint32_t call)
{
    rpc_cancel(&hutch->peer, call);
}

/* Like any call that fails to start, one that is refused takes its streams with it. */
static int refuse(struct hutch *hutch, const struct rpc_method *method, const void *params,
                  const struct error *why)
{
    struct list streams = LIST_INITIALIZER(streams);

    streams_claim(hutch, method->params, params, &streams, &(struct error){0});
    streams_free(&streams);
    return client_fail(hutch, why);
}

int call_wait(struct hutch *hutch, const struct rpc_method *method, const void *params,
              const void **result)
{
    struct waiter waiter = {.type = method->result, .result = result};

    if (client_check_outside_callback(hutch, &waiter.err) < 0)
        return refuse(hutch, method, params, &waiter.err);
    if (!call_start(hutch, method, params, &(struct callback){wake, .arg = &waiter}))
        return -1;
    while (!waiter.answered)
        client_advance(hutch);
    return waiter.failed ? client_fail(hutch, &waiter.err) : 0;
}

void hutch_free(const void *result)
{
    rpc_value_free(result);
}
