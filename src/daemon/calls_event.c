/* event.read: a page of the event stream, or a wait for one. */
#include "daemon/routes.h"

#include "base/mem.h"
#include "base/text.h"
#include "daemon/server.h"
#include "rpc/value.h"
#include "sandbox/sandbox.h"

#define PAGE_DEFAULT 100

struct reader {
    struct rpc_call *call;
    struct host *host;
    struct hutch_event_read_params *params;
    uint64_t missed;
    struct events_listener listener;
    ev_timer patience;
};

static bool concerns(const struct reader *reader, const struct hutch_event *event)
{
    return event && text_equal(event->tenant, client_of(reader->call)->actor.tenant) &&
           (!reader->params->sandbox || text_equal(reader->params->sandbox, event->sandbox));
}

static void reader_free(struct reader *reader)
{
    list_remove(&reader->listener.node);
    ev_timer_stop(reader->host->loop, &reader->patience);
    rpc_value_free(reader->params);
    free(reader);
}

/* Moves the cursor over a page, and answers with it unless it is empty and there is time to wait.
 */
static bool answer(struct reader *reader, bool may_wait)
{
    const struct events *events = &reader->host->events;
    size_t limit = reader->params->limit ?: PAGE_DEFAULT;
    auto_free const struct hutch_event **items = mem_resize(NULL, limit, sizeof(void *));
    struct hutch_event_read_result page = {.events = {items}, .missed = reader->missed};
    uint64_t *cursor = &reader->params->after;

    while (*cursor < events->last && page.events.count < limit) {
        const struct hutch_event *event = events_get(events, ++*cursor);

        if (concerns(reader, event))
            items[page.events.count++] = event;
    }
    if (may_wait && page.events.count == 0 && page.missed == 0)
        return false;
    page.next = *cursor;
    rpc_reply(reader->call, &page);
    reader_free(reader);
    return true;
}

static void on_event(struct events_listener *listener, const struct hutch_event *event)
{
    answer(container_of(listener, struct reader, listener), true);
}

static void on_patience_lost(struct ev_loop *loop, ev_timer *watcher, int events)
{
    answer(container_of(watcher, struct reader, patience), false);
}

static void on_cancel(struct rpc_call *call)
{
    reader_free(call->arg);
    rpc_refuse(call, HUTCH_ERR_CANCELLED, "the wait was cancelled");
}

void daemon_event_read(struct rpc_call *call, const struct hutch_event_read_params *params)
{
    struct host *host = host_of(call);
    uint64_t last = host->events.last, forgotten = last - MIN(last, EVENTS_KEPT);
    const char *tenant = client_of(call)->actor.tenant;
    const struct sandbox *sandbox =
        params->sandbox ? registry_find(&host->sandboxes, tenant, params->sandbox) : NULL;
    struct hutch_event_read_params resolved = *params;
    struct reader *reader = mem_new(struct reader);

    resolved.sandbox = sandbox ? sandbox->info->id : params->sandbox;
    resolved.after = MIN(MAX(params->after, forgotten), last);
    reader->call = call;
    reader->host = host;
    reader->params = rpc_value_copy(&rpc_type_event_read_params, &resolved);
    reader->missed = params->after && params->after < forgotten ? forgotten - params->after : 0;
    reader->listener.on_event = on_event;
    ev_timer_init(&reader->patience, on_patience_lost, params->wait_ms / 1e3, 0);
    if (answer(reader, params->wait_ms > 0))
        return;

    call->arg = reader;
    call->on_cancel = on_cancel;
    list_append(&host->events.listeners, &reader->listener.node);
    ev_timer_start(host->loop, &reader->patience);
}
