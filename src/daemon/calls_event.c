/* event.read: a page of the event stream, or a wait for one. */
#include "daemon/routes.h"

#include "base/mem.h"
#include "daemon/server.h"
#include "rpc/value.h"
#include "sandbox/sandbox.h"

#define PAGE_DEFAULT 100

struct reading {
    struct events_reader reader;
    struct rpc_call *call;
    struct events *events;
    struct hutch_event_read_params *params;
    char *tenant;
    char *id; /* of the sandbox, if it exists */
    ev_timer patience;
    bool cancelled;
};

static void reading_free(struct reading *reading)
{
    ev_timer_stop(reading->events->loop, &reading->patience);
    rpc_value_free(reading->params);
    free(reading->tenant);
    free(reading->id);
    free(reading);
}

static void reply(struct reading *reading, const struct history_page *page)
{
    struct hutch_event_read_result result = {
        .events = {page->events, page->count},
        .next = page->next,
        .missed = page->missed,
        .sandbox = page->sandbox[0] ? page->sandbox : reading->id,
    };

    rpc_reply(reading->call, &result);
}

static void on_page(struct events_reader *reader, const struct history_page *page,
                    const struct error *err)
{
    struct reading *reading = container_of(reader, struct reading, reader);

    if (reading->cancelled)
        rpc_refuse(reading->call, HUTCH_ERR_CANCELLED, "the wait was cancelled");
    else if (page)
        reply(reading, page);
    else
        rpc_fail(reading->call, err);
    reading_free(reading);
}

static void on_patience_lost(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct reading *reading = container_of(watcher, struct reading, patience);

    events_hurry(reading->events, &reading->reader);
}

static void on_cancel(struct rpc_call *call)
{
    struct reading *reading = call->arg;

    reading->cancelled = true;
    if (events_withdraw(reading->events, &reading->reader))
        on_page(&reading->reader, NULL, NULL);
}

/* The history knows a sandbox by name only once it has started, or failed to. */
static const char *find_id(struct host *host, const char *tenant, const char *name)
{
    const struct sandbox *sandbox = name ? registry_find(&host->sandboxes, tenant, name) : NULL;

    return sandbox ? sandbox->info->id : NULL;
}

void daemon_event_read(struct rpc_call *call, const struct hutch_event_read_params *params)
{
    struct host *host = host_of(call);
    struct reading *reading = call->arg = mem_new(struct reading);

    call->on_cancel = on_cancel;
    reading->call = call;
    reading->events = &host->events;
    reading->params = rpc_value_copy(&rpc_type_event_read_params, params);
    reading->tenant = mem_strdup(client_of(call)->actor.tenant);
    reading->id = mem_strdup(find_id(host, reading->tenant, params->sandbox));
    reading->reader.query = (struct history_query){
        .after = params->after,
        .limit = params->limit ?: PAGE_DEFAULT,
        .tenant = reading->tenant,
        .sandbox = reading->id ?: reading->params->sandbox,
        .kinds = reading->params->kinds,
    };
    reading->reader.patient = params->wait_ms > 0;
    reading->reader.done = on_page;
    reading->reader.due_us = call_due_us(call);
    ev_timer_init(&reading->patience, on_patience_lost, params->wait_ms / 1e3, 0);
    if (params->wait_ms > 0)
        ev_timer_start(host->loop, &reading->patience);
    events_read(&host->events, &reading->reader);
}
