/*
 * The one stream of events. Readers pull from it by cursor, so a slow one costs nothing, and learns
 * what it missed. The newest EVENTS_KEPT stay, in memory and in the database.
 */
#pragma once

#include "rpc/schema.h"
#include "store/store.h"

#define EVENTS_KEPT 4096

/* Called for each new event, inside events_emit(). It may unlink itself, and nothing else. */
struct events_listener {
    void (*on_event)(struct events_listener *listener, const struct hutch_event *event);
    struct list node;
};

struct events {
    struct store *store;
    uint64_t last; /* the newest event's number, or 0 */
    struct list listeners;
    struct hutch_event *ring[EVENTS_KEPT];
};

int events_init(struct events *events, struct store *store, struct error *err);
void events_fini(struct events *events);

/* Records and logs an event. After `sandbox` come pairs of strings, as for the log. */
#define events_emit(events, kind, actor, sandbox, ...)                                             \
    events_record(events, kind, actor, sandbox, (const char *[]){__VA_ARGS__, NULL})
void events_record(struct events *events, const char *kind, struct actor actor, const char *sandbox,
                   const char *const *details);

/* NULL if there is no such event, or it is no longer kept. */
const struct hutch_event *events_get(const struct events *events, uint64_t seq);
