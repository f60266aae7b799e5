#include "store/events.h"

#include "base/clock.h"
#include "base/log.h"
#include "rpc/value.h"

#include <assert.h>

#define DETAILS_MAX 16

static void keep(void *arg, void *value)
{
    struct events *events = arg;
    struct hutch_event *event = value;
    struct hutch_event **slot = &events->ring[event->seq % EVENTS_KEPT];

    if (*slot)
        store_delete(events->store, STORE_EVENTS, log_number((*slot)->seq));
    rpc_value_free(*slot);
    *slot = event;
    events->last = MAX(events->last, event->seq);
}

int events_init(struct events *events, struct store *store, struct error *err)
{
    events->store = store;
    list_init(&events->listeners);
    return store_load(store, STORE_EVENTS, keep, events, err);
}

void events_fini(struct events *events)
{
    for (size_t i = 0; i < EVENTS_KEPT; i++)
        rpc_value_free(take_ptr(events->ring[i]));
}

void events_record(struct events *events, const char *kind, struct actor actor, const char *sandbox,
                   const char *const *details)
{
    enum { FIXED_FIELDS = 7 };
    const char *line[FIXED_FIELDS + 2 * DETAILS_MAX + 1] = {
        kind, "sandbox", sandbox, "tenant", actor.tenant, "caller", actor.caller,
    };
    struct hutch_pair pairs[DETAILS_MAX];
    struct hutch_event event = {
        .seq = events->last + 1,
        .time_ms = clock_unix_ms(),
        .kind = kind,
        .tenant = actor.tenant,
        .caller = actor.caller,
        .sandbox = sandbox,
        .details = {pairs},
    };

    for (size_t i = 0; details[i]; i += 2) {
        assert(i / 2 < DETAILS_MAX);
        line[FIXED_FIELDS + i] = details[i];
        line[FIXED_FIELDS + i + 1] = details[i + 1];
        if (details[i + 1])
            pairs[event.details.count++] = (struct hutch_pair){details[i], details[i + 1]};
    }
    if (log_threshold <= LOG_LEVEL_INFO)
        log_write(LOG_LEVEL_INFO, line);

    keep(events, rpc_value_copy(&rpc_type_event, &event));
    store_put(events->store, STORE_EVENTS, log_number(event.seq), actor, &event);
    list_each (listener, &events->listeners, struct events_listener, node)
        listener->on_event(listener, &event);
}

const struct hutch_event *events_get(const struct events *events, uint64_t seq)
{
    const struct hutch_event *event = events->ring[seq % EVENTS_KEPT];

    return event && event->seq == seq ? event : NULL;
}
