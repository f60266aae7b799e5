#include "store/events.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "rpc/encode.h"
#include "rpc/value.h"
#include "store/trail.h"

#include <assert.h>

#define RETRY_S 1.0

/* Activity is the first to be lost when the disk does not keep up, and saved in larger batches. */
static const struct {
    size_t backlog_max;
    double delay_s;
} lanes[LANES] = {
    [LANE_RECORDS] = {16 * MiB, 0},
    [LANE_ACTIVITY] = {8 * MiB, 0.1},
};

/* Turns. */

static bool is_empty(const struct history_batch *batch)
{
    return batch->events.size == 0 && !batch->lost[LANE_RECORDS] && !batch->lost[LANE_ACTIVITY];
}

static void batch_fini(struct history_batch *batch)
{
    buf_fini(&batch->events);
    *batch = (struct history_batch){0};
}

static int take_turn(struct job *job, struct error *err)
{
    struct events *events = container_of(job, struct events, turn);

    events->saved =
        is_empty(&events->saving) || history_append(events->history, &events->saving,
                                                    events->lane_size, &events->save_error) == 0;
    if (!events->reader)
        return 0;
    return history_read(events->history, &events->reader->query, &events->page, err);
}

static void begin_turn(struct events *events)
{
    ev_timer_stop(events->loop, &events->due);
    events->urgent = events->busy;
    if (events->busy)
        return;

    /* While the disk refuses one batch, there is no use in making every attempt larger. */
    if (is_empty(&events->saving)) {
        events->saving = events->queued;
        events->queued = (struct history_batch){0};
    }
    events->reader = list_first(&events->ready, struct events_reader, node);
    if (events->reader)
        list_remove(&events->reader->node);
    events->busy = true;
    workers_submit(events->worker, &events->turn);
}

static void on_due(struct ev_loop *loop, ev_timer *watcher, int revents)
{
    begin_turn(container_of(watcher, struct events, due));
}

static void plan_turn(struct events *events, double delay_s)
{
    if (ev_is_active(&events->due) && ev_timer_remaining(events->loop, &events->due) <= delay_s)
        return;
    ev_timer_stop(events->loop, &events->due);
    ev_timer_set(&events->due, delay_s, 0);
    ev_timer_start(events->loop, &events->due);
}

static void make_ready(struct events *events, struct events_reader *reader)
{
    list_remove(&reader->node);
    list_insert_by(&events->ready, reader, struct events_reader, node, due_us);
}

/* Answers the reader of this turn, or moves it on for another. */
static void deliver(struct events *events, struct events_reader *reader, const struct error *err)
{
    const struct history_page *page = &events->page;

    if (err || page->count > 0 || page->missed > 0 || (!page->more && !reader->patient)) {
        reader->done(reader, err ? NULL : page, err);
        return;
    }
    if (page->sandbox[0])
        reader->query.sandbox = memcpy(reader->sandbox, page->sandbox, ID_SIZE);
    reader->query.after = page->next;
    reader->concerned = page->next < events->last;
    reader->due_us = MAX(reader->due_us, clock_steady_us());
    if (page->more)
        make_ready(events, reader);
    else
        list_append(&events->waiting, &reader->node);
}

static void on_saved(struct events *events)
{
    if (is_empty(&events->saving))
        return;
    if (events->failing) {
        log_info("events are being saved again");
        events->urgent = true;
    }
    batch_fini(&events->saving);
    if (events->trail)
        trail_wake(events->trail);
    list_each (reader, &events->waiting, struct events_reader, node) {
        if (reader->concerned)
            make_ready(events, reader);
    }
}

static void on_turn_done(struct job *job, const struct error *err)
{
    struct events *events = container_of(job, struct events, turn);

    if (events->saved)
        on_saved(events);
    else if (!events->failing)
        log_error("events are not being saved", "error", events->save_error.message);
    events->failing = !events->saved;
    if (events->reader)
        deliver(events, take_ptr(events->reader), err);
    history_page_fini(&events->page);

    events->busy = false;
    if (events->urgent || !list_empty(&events->ready))
        begin_turn(events);
    else if (events->failing)
        plan_turn(events, RETRY_S);
}

/* Readers. */

void events_read(struct events *events, struct events_reader *reader)
{
    reader->query.after = MIN(reader->query.after, events->last);
    make_ready(events, reader);
    begin_turn(events);
}

void events_hurry(struct events *events, struct events_reader *reader)
{
    reader->patient = false;
    if (reader != events->reader)
        events_read(events, reader);
}

bool events_withdraw(struct events *events, struct events_reader *reader)
{
    reader->patient = false;
    list_remove(&reader->node);
    return reader != events->reader;
}

static bool concerns(const struct history_query *query, const struct hutch_event *event)
{
    if (!text_equal(query->tenant, event->tenant))
        return false;
    /* Whatever its kind, this is where the reader learns the id that later events carry. */
    if (query->sandbox && text_equal(query->sandbox, event_sandbox_name(event)))
        return true;
    return kinds_cover(query->kinds, event->kind) &&
           (!query->sandbox || text_equal(query->sandbox, event->sandbox));
}

/* A reader that waits keeps up with what is not for it, and so cannot be said to have missed it. */
static void tell_waiting(struct events *events, const struct hutch_event *event)
{
    list_each (reader, &events->waiting, struct events_reader, node) {
        reader->concerned = reader->concerned || concerns(&reader->query, event);
        if (!reader->concerned)
            reader->query.after = event->seq;
    }
}

/* Emitting. */

static void log_event(const char *kind, struct actor actor, const char *sandbox,
                      const char *const *details)
{
    enum { FIXED_FIELDS = 7 };
    const char *line[FIXED_FIELDS + 2 * EVENT_DETAILS_MAX + 1] = {
        kind, "sandbox", sandbox, "tenant", actor.tenant, "caller", actor.caller,
    };
    bool frequent = kind_lane(kind) == LANE_ACTIVITY || text_equal(kind, KIND_USAGE);
    enum log_level level = frequent ? LOG_LEVEL_DEBUG : LOG_LEVEL_INFO;

    if (level < log_threshold)
        return;
    for (size_t i = 0; details[i]; i += 2)
        memcpy(&line[FIXED_FIELDS + i], &details[i], 2 * sizeof *details);
    log_write(level, line);
}

/* Fills `pairs` with values that lie in `texts`, and returns their count. */
static size_t escape_details(const char *const *details, struct hutch_pair *pairs,
                             struct buf *texts)
{
    size_t count = 0, offsets[EVENT_DETAILS_MAX];

    for (size_t i = 0; details[i]; i += 2) {
        const char *value = details[i + 1];
        size_t size = value ? strnlen(value, EVENT_TEXT_MAX) : 0;

        assert(i / 2 < EVENT_DETAILS_MAX);
        if (!value)
            continue;
        pairs[count].key = details[i];
        offsets[count++] = texts->size;
        text_escape(texts, value, size, "", "\\");
        if (value[size])
            buf_printf(texts, "\\...");
        buf_append(texts, "", 1);
    }
    for (size_t i = 0; i < count; i++)
        pairs[i].value = (char *)texts->data + offsets[i];
    return count;
}

uint64_t events_record(struct events *events, const char *kind, struct actor actor,
                       const char *sandbox, const char *const *details)
{
    struct hutch_pair pairs[EVENT_DETAILS_MAX];
    auto_buf struct buf texts = {0};
    enum lane lane = kind_lane(kind);
    const struct hutch_event event = {
        .seq = ++events->last,
        .time_ms = clock_unix_ms(),
        .kind = kind,
        .tenant = actor.tenant,
        .caller = actor.caller,
        .sandbox = sandbox,
        .details = {pairs, escape_details(details, pairs, &texts)},
    };

    log_event(kind, actor, sandbox, details);
    if (events->queued.events.size < lanes[lane].backlog_max)
        rpc_encode(&events->queued.events, &rpc_type_event, &event);
    else
        events->queued.lost[lane] = event.seq;
    tell_waiting(events, &event);
    plan_turn(events, events->failing ? RETRY_S : lanes[lane].delay_s);
    return event.seq;
}

/* Life cycle. */

int events_init(struct events *events, struct ev_loop *loop, const char *state_dir,
                const struct audit_settings *settings, struct error *err)
{
    const char *path = fs_path("%s/events.db", state_dir), *file = settings->file ?: "";
    struct trail_settings trail = {
        .path = file[0] == '/' ? file : fs_path("%s/%s", state_dir, file),
        .size = settings->file_mib * MiB,
        .files = settings->files,
    };

    *events = (struct events){.loop = loop, .lane_size = settings->history_mib * MiB};
    events->turn = (struct job){.run = take_turn, .done = on_turn_done};
    list_init(&events->ready);
    list_init(&events->waiting);
    ev_init(&events->due, on_due);

    events->history = history_open(path, err);
    if (!events->history || history_last(events->history, &events->last, err) < 0 ||
        !(events->worker = workers_new(loop, "events", 1, err)))
        return -1;
    return file[0] && !(events->trail = trail_open(loop, trail, path, err)) ? -1 : 0;
}

const char *events_join(struct buf *text, struct hutch_strings items)
{
    for (size_t i = 0; i < items.count; i++)
        buf_printf(text, "%s%s", i ? EVENT_LIST_SEPARATOR : "", items.items[i]);
    return buf_text(text);
}

void events_fini(struct events *events)
{
    if (events->worker) {
        begin_turn(events);
        workers_free(events->worker);
        ev_timer_stop(events->loop, &events->due);
    }
    trail_close(events->trail);
    history_close(events->history);
    batch_fini(&events->queued);
    batch_fini(&events->saving);
}
