#include "daemon/transfer.h"

#include "base/mem.h"

#define STALL_MS (10UL * 60 * 1000)

static void hang_up(struct transfer *transfer)
{
    ev_timer_stop(transfer->server->loop, &transfer->silence);
    rpc_stream_close(&transfer->stream);
}

void transfer_fail(struct transfer *transfer, const struct error *why)
{
    if (transfer->failure.code)
        return;
    transfer->failure = *why;
    hang_up(transfer);
    if (!transfer->busy)
        transfer->abandon(transfer);
}

void transfer_poke(struct transfer *transfer)
{
    ev_timer_again(transfer->server->loop, &transfer->silence);
    transfer->advance(transfer);
}

static void on_job_done(struct job *job, const struct error *err)
{
    struct transfer *transfer = container_of(job, struct transfer, job);

    transfer->busy = false;
    if (transfer->failure.code)
        transfer->abandon(transfer);
    else if (err)
        transfer_fail(transfer, err);
    else
        transfer_poke(transfer);
}

void transfer_submit(struct transfer *transfer, int (*run)(struct job *job, struct error *err))
{
    transfer->busy = true;
    transfer->job = (struct job){run, on_job_done};
    workers_submit(transfer->host->engine.workers, &transfer->job);
}

static void on_silence(struct ev_loop *loop, ev_timer *timer, int events)
{
    struct transfer *transfer = container_of(timer, struct transfer, silence);
    struct error why;

    (void)error_set(&why, HUTCH_ERR_TIMEOUT, "the archive stopped moving");
    if (!transfer->busy)
        transfer_fail(transfer, &why);
}

static void on_cancel(struct rpc_call *call)
{
    struct error why;

    (void)error_set(&why, HUTCH_ERR_CANCELLED, "%s was cancelled", call->method->name);
    transfer_fail(call->arg, &why);
}

int transfer_start(struct transfer *transfer, struct rpc_call *call, uint32_t stream)
{
    const struct client *client = client_of(call);
    struct error err;

    if (rpc_stream_open(&transfer->stream, call->peer, stream, &err) < 0) {
        rpc_fail(call, &err);
        return -1;
    }
    transfer->call = call;
    transfer->server = client->server;
    transfer->host = host_of(call);
    transfer->tenant = mem_strdup(client->actor.tenant);
    transfer->caller = mem_strdup(client->actor.caller);
    call->arg = transfer;
    call->on_cancel = on_cancel;
    ev_timer_init(&transfer->silence, on_silence, 0,
                  engine_seconds(&transfer->host->engine, STALL_MS));
    ev_timer_again(transfer->server->loop, &transfer->silence);
    return 0;
}

void transfer_finish(struct transfer *transfer, const void *result)
{
    hang_up(transfer);
    if (transfer->failure.code)
        rpc_fail(transfer->call, &transfer->failure);
    else
        rpc_reply(transfer->call, result);
    buf_fini(&transfer->pending);
    free(transfer->tenant);
    free(transfer->caller);
}
