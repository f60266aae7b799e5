#include "store/trail.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/workers.h"
#include "store/history.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <sys/stat.h>

#define PAGE_EVENTS 1000
#define RETRY_S 1.0
#define LINE_START "{\"seq\":"
/* Holds a torn line and a whole one, of the longest that events can make. */
#define TAIL_SIZE (4 * MiB)

struct trail {
    struct trail_settings settings;
    struct ev_loop *loop;
    struct workers *worker;
    struct job job;
    ev_timer retry;
    bool busy, woken, failing, closing;

    /* The worker's. */
    struct history *history;
    int fd;
    uint64_t size;   /* of the whole lines in the file */
    uint64_t cursor; /* the number in the last line */
    bool more;
};

static const char *rotated(const struct trail *trail, unsigned age, char path[PATH_MAX])
{
    return age ? fs_format_path(path, "%s.%u", trail->settings.path, age) : trail->settings.path;
}

/* Opening. */

/* Whether this could be how a line of ours begins. A host's crash may leave zeros in its place. */
static bool starts_line(const char *text)
{
    return strncmp(text, LINE_START, MIN(strlen(text), strlen(LINE_START))) == 0;
}

/* Finds where the last whole line of a file ends, and its number. An empty file has 0 for both. */
static int read_tail(int fd, uint64_t *end, uint64_t *seq, struct error *err)
{
    auto_buf struct buf tail = {0};
    struct stat file;
    char *text, *torn, *line;
    off_t start;

    if (fstat(fd, &file) < 0 || !S_ISREG(file.st_mode))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it is not a regular file");
    start = MAX(0, file.st_size - (off_t)TAIL_SIZE);
    if (lseek(fd, start, SEEK_SET) < 0 || buf_read(&tail, fd, TAIL_SIZE) != file.st_size - start)
        return error_sys(err, "cannot read its end");

    text = buf_text(&tail);
    torn = memrchr(text, '\n', tail.size);
    line = torn ? memrchr(text, '\n', (size_t)(torn - text)) : NULL;
    torn = torn ? torn + 1 : text;
    line = line ? line + 1 : text;
    if (!starts_line(torn) || !starts_line(line) || (start > 0 && line == text))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "it holds something else; move it away, or change audit.file");
    *end = (uint64_t)(start + (torn - text));
    *seq = strlen(line) > strlen(LINE_START) && line < torn
               ? strtoull(line + strlen(LINE_START), NULL, 10)
               : 0;
    return 0;
}

static int open_file(struct trail *trail, uint64_t *seq, struct error *err)
{
    int flags = O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW;
    auto_close int fd = open(trail->settings.path, flags, 0600);

    if (fd < 0)
        return error_path(err, "cannot open it");
    if (read_tail(fd, &trail->size, seq, err) < 0)
        return -1;
    fd_close(&trail->fd);
    trail->fd = take_fd(&fd);
    return 0;
}

static int find_cursor(struct trail *trail, struct error *err)
{
    auto_close int older = -1;
    uint64_t last;

    if (open_file(trail, &trail->cursor, err) < 0 || history_last(trail->history, &last, err) < 0)
        return -1;
    if (trail->cursor == 0) {
        older = open(rotated(trail, 1, (char[PATH_MAX]){0}), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        read_tail(older, &(uint64_t){0}, &trail->cursor, &(struct error){0});
    }
    /* A file that is ahead of the history is from another one, which has been removed. */
    if (trail->cursor > last)
        trail->cursor = 0;
    return 0;
}

/* Writing. */

/* Follows the path if the file was moved or emptied, and cuts off what a failed write has left. */
static int mend(struct trail *trail, struct error *err)
{
    struct stat ours, named;

    if (fstat(trail->fd, &ours) == 0 && stat(trail->settings.path, &named) == 0 &&
        ours.st_ino == named.st_ino && (uint64_t)named.st_size == trail->size)
        return 0;
    if (open_file(trail, &(uint64_t){0}, err) < 0)
        return -1;
    return ftruncate(trail->fd, (off_t)trail->size) < 0 ? error_sys(err, "cannot cut it") : 0;
}

static int rotate(struct trail *trail, struct error *err)
{
    char from[PATH_MAX], to[PATH_MAX];
    unsigned age = 1;

    if (fdatasync(trail->fd) < 0)
        return error_sys(err, "cannot save it");
    /* Only up to the first free name, so that trying again does not push out another file. */
    while (age < trail->settings.files && access(rotated(trail, age, to), F_OK) == 0)
        age++;
    for (; age > 0; age--) {
        if (rename(rotated(trail, age - 1, from), rotated(trail, age, to)) < 0)
            return error_sys(err, "cannot rotate it");
    }
    return mend(trail, err);
}

static int append(const char *data, size_t size, void *line)
{
    buf_append(line, data, size);
    return 0;
}

static void format(struct buf *line, const struct hutch_event *event)
{
    json_t *details = json_object(), *object;

    for (size_t i = 0; i < event->details.count; i++)
        json_object_set_new(details, event->details.items[i].key,
                            json_string(event->details.items[i].value));
    object = mem_check(json_pack("{sI sI ss ss ss ss* so}", "seq", (json_int_t)event->seq,
                                 "time_ms", (json_int_t)event->time_ms, "kind", event->kind,
                                 "tenant", event->tenant, "caller", event->caller, "sandbox",
                                 event->sandbox, "details", details));
    json_dump_callback(object, append, line, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(object);
    buf_append(line, "\n", 1);
}

static int write_event(struct trail *trail, const struct hutch_event *event, struct error *err)
{
    auto_buf struct buf line = {0};

    format(&line, event);
    if (trail->size > 0 && trail->size + line.size > trail->settings.size && rotate(trail, err) < 0)
        return -1;
    if (fs_write_all(trail->fd, line.data, line.size, err) < 0)
        return -1;
    trail->size += line.size;
    trail->cursor = event->seq;
    return 0;
}

/* Accounts for the numbers before `event` with a line that has the last of them. */
static int write_gap(struct trail *trail, const struct hutch_event *event, struct error *err)
{
    const struct hutch_pair count = {"count", log_number(event->seq - 1 - trail->cursor)};
    const struct hutch_event gap = {
        .seq = event->seq - 1,
        .time_ms = event->time_ms,
        .kind = "audit.gap",
        .tenant = "",
        .caller = "daemon",
        .details = {&count, 1},
    };

    return gap.seq > trail->cursor ? write_event(trail, &gap, err) : 0;
}

static int copy_page(struct job *job, struct error *err)
{
    struct trail *trail = container_of(job, struct trail, job);
    struct history_query query = {.after = trail->cursor, .limit = PAGE_EVENTS};
    auto_page struct history_page page = {0};

    if (history_read(trail->history, &query, &page, err) < 0 || mend(trail, err) < 0)
        return -1;
    for (size_t i = 0; i < page.count; i++) {
        if (write_gap(trail, page.events[i], err) < 0 ||
            write_event(trail, page.events[i], err) < 0)
            return -1;
    }
    trail->more = page.more;
    return 0;
}

/* The loop's side. */

void trail_wake(struct trail *trail)
{
    trail->woken = trail->busy;
    if (trail->busy || ev_is_active(&trail->retry))
        return;
    trail->busy = true;
    workers_submit(trail->worker, &trail->job);
}

bool trail_is_failing(const struct trail *trail)
{
    return trail && trail->failing;
}

static void on_retry(struct ev_loop *loop, ev_timer *watcher, int events)
{
    trail_wake(container_of(watcher, struct trail, retry));
}

static void on_copied(struct job *job, const struct error *err)
{
    struct trail *trail = container_of(job, struct trail, job);

    if (err && !trail->failing)
        log_error("the audit file is falling behind", "file", trail->settings.path, "error",
                  err->message);
    if (!err && trail->failing)
        log_info("the audit file is being written again", "file", trail->settings.path);
    trail->failing = err;
    trail->busy = false;
    if (err) {
        ev_timer_set(&trail->retry, RETRY_S, 0);
        ev_timer_start(trail->loop, &trail->retry);
    } else if (trail->woken || (trail->more && !trail->closing)) {
        trail_wake(trail);
    }
}

struct trail *trail_open(struct ev_loop *loop, struct trail_settings settings,
                         const char *history_path, struct error *err)
{
    struct trail *trail = mem_new(struct trail);

    trail->settings = settings;
    trail->settings.path = mem_strdup(settings.path);
    trail->loop = loop;
    trail->job = (struct job){.run = copy_page, .done = on_copied};
    trail->fd = -1;
    ev_init(&trail->retry, on_retry);
    if (!(trail->history = history_open(history_path, err)) || find_cursor(trail, err) < 0 ||
        !(trail->worker = workers_new(loop, "trail", 1, err))) {
        error_prefix(err, "the audit file %s", settings.path);
        trail_close(trail);
        return NULL;
    }
    trail_wake(trail);
    return trail;
}

void trail_close(struct trail *trail)
{
    if (!trail)
        return;
    trail->closing = true;
    workers_free(trail->worker);
    ev_timer_stop(trail->loop, &trail->retry);
    history_close(trail->history);
    fd_close(&trail->fd);
    free((char *)trail->settings.path);
    free(trail);
}
