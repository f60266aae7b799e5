/*
 * The one stream of events.
 *
 * To emit is only to append to a bounded queue. A thread takes turns: it saves what is queued in
 * the history, then serves one reader from there. So readers, who pull by cursor, cost no memory
 * however far behind they are, and cannot keep a write waiting for long. And as nobody sees an
 * event before it is on stable storage, no crash can give a number that was seen to another event.
 */
#pragma once

#include "base/workers.h"
#include "store/history.h"
#include "store/store.h"

#define EVENT_DETAILS_MAX 16
#define EVENT_TEXT_MAX (8 * KiB) /* of a detail's value; the rest becomes `\...` */
#define EVENT_LIST_SEPARATOR " | "

struct audit_settings {
    uint32_t history_mib; /* for each lane */
    char *file;           /* from the state folder; NULL for none */
    uint32_t file_mib, files;
    uint64_t usage_interval_ms;
};

/* The owner zeroes it and sets the first four. What `query` points to must last as long. */
struct events_reader {
    struct history_query query;
    bool patient; /* to wait until there is something to tell */
    /* Runs once, from the loop, with a page or an error. It may free the reader. */
    void (*done)(struct events_reader *reader, const struct history_page *page,
                 const struct error *err);
    uint64_t due_us; /* those that are ready are served in order of this */

    struct list node;
    bool concerned; /* by an event that was not yet saved */
    char sandbox[ID_SIZE];
};

struct events {
    struct ev_loop *loop;
    uint64_t last; /* the newest event's number, or 0 */
    struct history_batch queued;
    struct list ready, waiting; /* readers */
    ev_timer due;
    bool busy, urgent, failing;
    struct workers *worker;
    struct trail *trail;

    /* The worker's, while `busy`. */
    struct job turn;
    struct history *history;
    uint64_t lane_size;
    struct history_batch saving; /* stays here until it has been saved */
    struct error save_error;
    bool saved;
    struct events_reader *reader;
    struct history_page page;
};

/* Blocks. Until the loop next runs, the caller may use `history`. */
int events_init(struct events *events, struct ev_loop *loop, const char *state_dir,
                const struct audit_settings *settings, struct error *err);

/* Saves what is queued. No reader may be waiting. */
void events_fini(struct events *events);

/*
 * Records and logs an event, and returns its number. After `sandbox` come pairs of strings, as for
 * the log. A value may be anyone's bytes: it is bounded and escaped here.
 */
#define events_emit(events, kind, actor, sandbox, ...)                                             \
    events_record(events, kind, actor, sandbox, (const char *[]){__VA_ARGS__, NULL})
uint64_t events_record(struct events *events, const char *kind, struct actor actor,
                       const char *sandbox, const char *const *details);

/* A list as one detail. The result is in `text`. */
const char *events_join(struct buf *text, struct hutch_strings items);

/* The page takes in every event that has been emitted so far, unless the disk refuses them. */
void events_read(struct events *events, struct events_reader *reader);

/* Ends a reader's patience. */
void events_hurry(struct events *events, struct events_reader *reader);

/* Gives up a read, unless it is being served. Then this returns false, and `done` is near. */
bool events_withdraw(struct events *events, struct events_reader *reader);
