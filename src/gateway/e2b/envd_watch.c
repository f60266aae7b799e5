/*
 * Watching a folder. WatchDir streams the changes. For CreateWatcher the errand lingers after its
 * answer, and puts them in a watcher, which later requests poll.
 */
#include "gateway/e2b/routes.h"

#include "base/mem.h"
#include "base/text.h"
#include "gateway/e2b/path.h"

#define WATCHERS_MAX 64 /* of one tenant */
#define WATCHER_BACKLOG (256 * KiB)
#define WATCHER_NEGLECT_S 3600
#define RECORD_MAX (64 * KiB)
#define OVERFLOW "changes were lost, because they were not read in time"

struct watcher {
    char id[ID_SIZE], sandbox[ID_SIZE];
    struct account *account;
    struct errand *errand; /* NULL once the watch has ended */
    struct buf events;     /* JSON, with commas between */
    bool has_overflowed;
    ev_timer neglect;
    struct list node;
};

struct watch {
    const char *path;
    bool is_recursive, is_ready;
    struct buf records;
    struct watcher *watcher;
};

static const char *const event_types[] = {
    [HUTCH_FILE_EVENT_CREATED] = "EVENT_TYPE_CREATE",
    [HUTCH_FILE_EVENT_MODIFIED] = "EVENT_TYPE_WRITE",
    [HUTCH_FILE_EVENT_ATTRIBUTES] = "EVENT_TYPE_CHMOD",
    [HUTCH_FILE_EVENT_REMOVED] = "EVENT_TYPE_REMOVE",
};

/* Watchers. */

static void stop_watching(struct watcher *watcher)
{
    struct errand *errand = take_ptr(watcher->errand);

    if (!errand)
        return;
    ((struct watch *)errand->state)->watcher = NULL;
    hutch_cancel(errand->hutch, errand->call);
}

static void watcher_free(struct watcher *watcher)
{
    stop_watching(watcher);
    ev_timer_stop(EV_DEFAULT, &watcher->neglect);
    list_remove(&watcher->node);
    watcher->account->watcher_count--;
    buf_fini(&watcher->events);
    free(watcher);
}

static void on_neglected(struct ev_loop *loop, ev_timer *timer, int events)
{
    watcher_free(container_of(timer, struct watcher, neglect));
}

void watchers_close(struct account *account)
{
    list_each (watcher, &account->watchers, struct watcher, node)
        watcher_free(watcher);
}

/* Those that have ended unseen, as when their sandbox was killed, give way. */
static bool make_room(struct account *account)
{
    list_each (watcher, &account->watchers, struct watcher, node) {
        if (account->watcher_count == WATCHERS_MAX && !watcher->errand)
            watcher_free(watcher);
    }
    return account->watcher_count < WATCHERS_MAX;
}

static void make_watcher(struct errand *errand)
{
    struct watch *watch = errand->state;
    struct watcher *watcher;

    if (!make_room(errand->account)) {
        errand_refuse(errand, FAULT_BUSY, "a tenant may have %d watchers", WATCHERS_MAX);
        return;
    }
    watcher = watch->watcher = mem_new(struct watcher);
    *watcher = (struct watcher){.account = errand->account, .errand = errand};
    random_id(watcher->id);
    id_keep(watcher->sandbox, errand->sandbox);
    list_append(&errand->account->watchers, &watcher->node);
    errand->account->watcher_count++;
    ev_timer_init(&watcher->neglect, on_neglected, 0, WATCHER_NEGLECT_S);
    ev_timer_again(EV_DEFAULT, &watcher->neglect);
    errand->lingers = true;
    errand_reply(errand, 200, json_pack("{s:s}", "watcherId", watcher->id));
}

static void keep_event(struct watcher *watcher, json_t *event)
{
    if (!event || watcher->events.size > WATCHER_BACKLOG) {
        watcher->has_overflowed = true;
        stop_watching(watcher);
        return;
    }
    buf_printf(&watcher->events, "%s", watcher->events.size ? "," : "");
    json_print(&watcher->events, event);
}

static struct watcher *find_watcher(struct errand *errand)
{
    const char *id;

    if (!fields_read(errand, errand->body, {"watcherId", FIELD_TEXT, &id, true}))
        return NULL;
    list_each (watcher, &errand->account->watchers, struct watcher, node) {
        if (text_equal(watcher->id, id) && text_equal(watcher->sandbox, errand->sandbox))
            return watcher;
    }
    errand_refuse(errand, FAULT_NOT_FOUND, "there is no such watcher");
    return NULL;
}

void envd_poll_watcher(struct errand *errand)
{
    struct watcher *watcher = find_watcher(errand);
    auto_free char *answer = NULL;

    if (!watcher)
        return;
    ev_timer_again(EV_DEFAULT, &watcher->neglect);
    if (watcher->errand || watcher->events.size > 0) {
        answer = mem_printf("{\"events\":[%s]}", buf_text(&watcher->events));
        exchange_answer(errand->exchange, 200, "application/json", answer, strlen(answer));
        buf_fini(&watcher->events);
    } else {
        errand_refuse(errand, FAULT_CONFLICT, "the watch has ended: %s",
                      watcher->has_overflowed ? OVERFLOW
                                              : "its folder has gone, or its sandbox has stopped");
    }
}

void envd_remove_watcher(struct errand *errand)
{
    struct watcher *watcher = find_watcher(errand);

    if (!watcher)
        return;
    watcher_free(watcher);
    errand_reply(errand, 200, json_object());
}

/* The watch itself. */

static void announce(struct errand *errand)
{
    if (errand->route->dialect == DIALECT_STREAM) {
        errand_keep_alive(errand, "{\"keepalive\":{}}");
        errand_send(errand, json_pack("{s:{}}", "start"));
    } else if (!errand_is_over(errand)) {
        make_watcher(errand);
    }
}

/* NULL says that some were lost. */
static void deliver(struct errand *errand, json_t *event)
{
    const struct watch *watch = errand->state;

    if (watch->watcher)
        keep_event(watch->watcher, event);
    else if (event && watch->is_ready)
        errand_send(errand, json_pack("{s:O}", "filesystem", event));
    else
        errand_refuse(errand, FAULT_CONFLICT, OVERFLOW);
    json_decref(event);
}

static void take_change(struct errand *errand, const struct hutch_file_change *change)
{
    struct watch *watch = errand->state;

    if (change->event == HUTCH_FILE_EVENT_READY && !watch->is_ready) {
        watch->is_ready = true;
        announce(errand);
    } else if (change->event == HUTCH_FILE_EVENT_OVERFLOW) {
        deliver(errand, NULL);
    } else if (change->event < ARRAY_SIZE(event_types) && event_types[change->event]) {
        deliver(errand, json_pack("{s:o, s:s}", "name", json_text(change->path), "type",
                                  event_types[change->event]));
    }
}

static void on_records(void *arg, uint64_t offset, const void *data, size_t size)
{
    struct watch *watch = ((struct errand *)arg)->state;
    const struct hutch_file_change *change;
    struct buf *records = &watch->records;
    ptrdiff_t taken;

    buf_append(records, data, size);
    while ((taken = hutch_file_change_parse(records->data, records->size, &change)) > 0) {
        take_change(arg, change);
        hutch_free(change);
        buf_consume(records, (size_t)taken);
    }
    if (taken < 0 || records->size > RECORD_MAX) {
        buf_fini(records);
        deliver(arg, NULL);
    }
}

static void on_ended(void *arg, const struct hutch_error *error, const struct hutch_empty *empty)
{
    struct errand *errand = arg;
    const struct watch *watch = errand->state;

    if (watch->watcher)
        stop_watching(watch->watcher);
    if (errand_has_failed(errand, error))
        return;
    if (watch->is_ready)
        errand_end_stream(errand);
    else
        errand_refuse(errand, FAULT_NOT_FOUND, "%s has gone", watch->path);
}

static void on_looked(void *arg, const struct hutch_error *error, const struct hutch_file *file)
{
    struct errand *errand = arg;
    const struct watch *watch = errand->state;
    struct hutch_file_watch_params params = {errand->sandbox, watch->path, errand->user,
                                             .recursive = watch->is_recursive};

    if (errand_has_failed(errand, error))
        return;
    if (file->type != HUTCH_FILE_TYPE_FOLDER) {
        errand_refuse(errand, FAULT_INVALID, "%s is not a folder", watch->path);
        return;
    }
    params.stream = errand->downloads[0] = hutch_download_open(errand->hutch, on_records, errand);
    errand_await(errand, hutch_file_watch_async(errand->hutch, &params, on_ended, errand));
}

static void look(struct errand *errand, const char *path)
{
    ((struct watch *)errand->state)->path = path;
    path_stat(errand, path, true, on_looked);
}

static void on_free(struct errand *errand)
{
    buf_fini(&((struct watch *)errand->state)->records);
}

void envd_watch(struct errand *errand)
{
    struct watch *watch = errand_new_state(errand, struct watch);

    errand->on_free = on_free;
    if (fields_read(errand, errand->body, {"path", FIELD_TEXT, &watch->path},
                    {"recursive", FIELD_SWITCH, &watch->is_recursive},
                    {"includeEntry", FIELD_ONLY_EMPTY}, {"allowNetworkMounts", FIELD_ONLY_EMPTY}))
        path_resolve(errand, watch->path, look);
}
