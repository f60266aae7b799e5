/*
 * The events that are kept, in a SQLite database of their own. Every call blocks, and a handle is
 * for one thread at a time; several handles may share a file.
 *
 * Events are numbered without gaps, so a number that has no row was either pruned or lost. Each
 * lane has a horizon, the highest of its numbers that is missing, which is how a reader that asks
 * only for records can be spared the news of pruned activity.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/random.h"
#include "store/kinds.h"

#define auto_page auto_with(history_page_fini)

/* A page ends once it holds this much. */
#define HISTORY_PAGE_SIZE (1 * MiB)

struct history_batch {
    struct buf events;    /* encoded, one after another */
    uint64_t lost[LANES]; /* the highest number of each lane for which there was no room, or 0 */
};

/* A zeroed one, but for its limit, asks for everything. */
struct history_query {
    uint64_t after; /* 0 starts with the oldest that is kept, and so misses nothing before it */
    size_t limit;
    const char *tenant;
    const char *sandbox; /* an id, or a name, which stands for the last sandbox that had it */
    struct hutch_strings kinds;
};

struct history_page {
    const struct hutch_event **events;
    size_t count;
    uint64_t next;         /* never beyond what has been saved */
    uint64_t missed;       /* numbers up to `next` that are gone, and that may have matched */
    bool more;             /* there are events after `next`, though the page may be empty */
    char sandbox[ID_SIZE]; /* the one that was asked for, if any event is about it */
};

struct history *history_open(const char *path, struct error *err);
void history_close(struct history *history);

/* The highest number that has been used, or 0. */
int history_last(struct history *history, uint64_t *last, struct error *err);

/*
 * Saves all of a batch, on stable storage, or none of it. Each lane then loses its oldest events
 * until it has at most `lane_size` bytes of them.
 */
int history_append(struct history *history, const struct history_batch *batch, uint64_t lane_size,
                   struct error *err);

/* Looks at a bounded number of events. `page` must be zeroed, and finished even after a failure. */
int history_read(struct history *history, const struct history_query *query,
                 struct history_page *page, struct error *err);
void history_page_fini(struct history_page *page);

/*
 * Hands `adopt`, which must free it, the last usage record of each sandbox whose destruction has
 * not been saved. These are kept apart, and never pruned.
 */
int history_load_usage(struct history *history, void (*adopt)(void *arg, void *event), void *arg,
                       struct error *err);

/* The value of a detail, or NULL. */
const char *event_detail(const struct hutch_event *event, const char *key);

/* The name that the event gives its sandbox, or NULL. */
const char *event_sandbox_name(const struct hutch_event *event);
