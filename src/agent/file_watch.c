/*
 * file.watch, on inotify. A new folder is watched first and listed afterwards, so what is made in
 * it meanwhile may be reported twice, but is never missed. While the reader is slow, events wait in
 * the kernel, which says when it has had to drop some.
 */
#include "agent/routes.h"

#include "agent/errand.h"
#include "base/list.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/random.h"
#include "base/text.h"
#include "tree/walk.h"

#include <fcntl.h>
#include <sys/inotify.h>

#define APPEARED (IN_CREATE | IN_MOVED_TO)
#define VANISHED (IN_DELETE | IN_MOVED_FROM)
#define SELF_GONE (IN_DELETE_SELF | IN_MOVE_SELF | IN_UNMOUNT)
#define EVENTS (APPEARED | VANISHED | SELF_GONE | IN_MODIFY | IN_ATTRIB | IN_EXCL_UNLINK)
#define READ_SIZE (16 * KiB)

struct watched {
    int id;
    char *path; /* absolute */
    struct list node;
};

struct watch {
    const struct errand_job *job;
    bool recursive;
    char *top; /* absolute, and without links */
    bool top_is_folder, announcing, over;
    int inotify;
    uint32_t draft_cookie; /* of the latest rename of a draft */
    struct map by_id;
    struct list all;
    struct buf out;
};

static int report(struct watch *watch, enum hutch_file_event event, const char *path, bool folder,
                  struct error *err)
{
    const char *below = path + strlen(watch->top);
    struct hutch_file_change change = {event, *below ? below + (*below == '/') : ".", folder};

    return errand_put(watch->job, &watch->out, &rpc_type_file_change, &change, err);
}

static void forget(struct watch *watch, struct watched *watched)
{
    map_take(&watch->by_id, map_value(watched->id));
    list_remove(&watched->node);
    free(watched->path);
    free(watched);
}

static void unwatch_tree(struct watch *watch, const char *path)
{
    size_t size = strlen(path);

    list_each (watched, &watch->all, struct watched, node) {
        if (text_starts(watched->path, path) && strchr("/", watched->path[size])) {
            inotify_rm_watch(watch->inotify, watched->id);
            forget(watch, watched);
        }
    }
}

static bool is_watched(const struct watch *watch, const char *path)
{
    int id = inotify_add_watch(watch->inotify, path, EVENTS | IN_DONT_FOLLOW);

    return map_get(&watch->by_id, map_value(id));
}

/* The folder has vanished, or the user may not read it. */
static bool is_out_of_reach(int errnum)
{
    return errnum == ENOENT || errnum == ENOTDIR || errnum == EACCES;
}

/* Returns 1, or 0 for a folder that is out of reach, or -1. */
static int add(struct watch *watch, const char *path, struct error *err)
{
    int id = inotify_add_watch(watch->inotify, path, EVENTS | IN_DONT_FOLLOW);
    struct watched *watched = map_get(&watch->by_id, map_value(id));

    if (id < 0 && errno == ENOSPC)
        return error_set(err, HUTCH_ERR_TOO_LARGE,
                         "%s has more folders than the guest's fs.inotify.max_user_watches",
                         watch->top);
    if (id < 0 && !text_equal(path, watch->top) && is_out_of_reach(errno))
        return 0;
    if (id < 0)
        return error_path(err, "cannot watch %s", path);
    if (watched)
        forget(watch, watched);
    watched = mem_new(struct watched);
    *watched = (struct watched){id, mem_strdup(path)};
    map_put(&watch->by_id, map_value(id), watched);
    list_append(&watch->all, &watched->node);
    return 1;
}

static int visit(void *arg, const struct walk_entry *entry, struct error *err)
{
    struct watch *watch = arg;
    bool folder = S_ISDIR(entry->status.st_mode);

    if (watch->announcing && *entry->below &&
        report(watch, HUTCH_FILE_EVENT_CREATED, entry->path, folder, err) < 0)
        return -1;
    if (!folder || (walk_is_mount_point(entry) && !text_equal(entry->path, watch->top)))
        return 0;
    /* Its names would be of no use without the right to look at what they name. */
    if (faccessat(entry->parent, entry->name, X_OK, AT_EACCESS) < 0)
        return 0;
    return add(watch, entry->path, err);
}

static int watch_tree(struct watch *watch, const char *path, struct error *err)
{
    if (walk_tree(&(struct walk){visit, watch}, path, err) == 0)
        return 0;
    return is_out_of_reach(err->errnum) ? 0 : -1;
}

/* Starts afresh, and then says so with `event`. */
static int begin(struct watch *watch, enum hutch_file_event event, struct error *err)
{
    struct stat status;

    list_each (watched, &watch->all, struct watched, node)
        forget(watch, watched);
    fd_close(&watch->inotify);
    watch->inotify = inotify_init1(0);
    if (watch->inotify < 0)
        return error_sys(err, "cannot watch %s", watch->top);
    watch->top_is_folder = stat(watch->top, &status) == 0 && S_ISDIR(status.st_mode);
    watch->announcing = false;
    if (add(watch, watch->top, err) < 0 ||
        (watch->recursive && watch_tree(watch, watch->top, err) < 0))
        return -1;
    watch->announcing = true;
    return report(watch, event, watch->top, watch->top_is_folder, err);
}

/* While it has no name, the kernel calls it by its inode's number. */
static bool is_draft(const struct inotify_event *event, const char *path)
{
    const char *name = event->name;

    if (name[0] == '#' && name[1] && !name[1 + strspn(name + 1, "0123456789")])
        return (event->mask & (IN_ATTRIB | IN_MODIFY)) && lstat(path, &(struct stat){0}) < 0;
    return !(event->mask & IN_ISDIR) && text_starts(name, FILE_DRAFT_PREFIX) &&
           strlen(name) == strlen(FILE_DRAFT_PREFIX) + ID_LENGTH;
}

static int on_child_event(struct watch *watch, const char *parent,
                          const struct inotify_event *event, struct error *err)
{
    auto_free char *path = mem_printf("%s/%s", parent[1] ? parent : "", event->name);
    bool folder = event->mask & IN_ISDIR;
    enum hutch_file_event what = event->mask & APPEARED    ? HUTCH_FILE_EVENT_CREATED
                                 : event->mask & VANISHED  ? HUTCH_FILE_EVENT_REMOVED
                                 : event->mask & IN_MODIFY ? HUTCH_FILE_EVENT_MODIFIED
                                                           : HUTCH_FILE_EVENT_ATTRIBUTES;

    if (is_draft(event, path)) {
        watch->draft_cookie = event->cookie;
        return 0;
    }
    if (report(watch, what, path, folder, err) < 0)
        return -1;
    if ((event->mask & IN_MOVED_TO) && event->cookie == watch->draft_cookie)
        return report(watch, HUTCH_FILE_EVENT_MODIFIED, path, false, err);
    if (!folder || !watch->recursive)
        return 0;
    if (event->mask & IN_MOVED_FROM)
        unwatch_tree(watch, path);
    /* New permissions may have opened a folder that could not be watched. */
    if ((event->mask & APPEARED) || ((event->mask & IN_ATTRIB) && !is_watched(watch, path)))
        return watch_tree(watch, path, err);
    return 0;
}

static int on_top_event(struct watch *watch, uint32_t mask, struct error *err)
{
    enum hutch_file_event what = mask & SELF_GONE   ? HUTCH_FILE_EVENT_REMOVED
                                 : mask & IN_MODIFY ? HUTCH_FILE_EVENT_MODIFIED
                                                    : HUTCH_FILE_EVENT_ATTRIBUTES;

    watch->over = mask & SELF_GONE;
    return report(watch, what, watch->top, watch->top_is_folder, err);
}

static int on_event(struct watch *watch, const struct inotify_event *event, struct error *err)
{
    struct watched *watched = map_get(&watch->by_id, map_value(event->wd));

    if (!watched)
        return 0;
    if (event->mask & IN_IGNORED) {
        forget(watch, watched);
        return 0;
    }
    if (event->len > 0)
        return on_child_event(watch, watched->path, event, err);
    /* What happens to any other folder, its parent reports. */
    return text_equal(watched->path, watch->top) ? on_top_event(watch, event->mask, err) : 0;
}

static int read_events(struct watch *watch, struct error *err)
{
    static _Alignas(struct inotify_event) char events[READ_SIZE];
    ssize_t size = read(watch->inotify, events, sizeof events);

    if (size < 0)
        return errno == EINTR ? 0 : error_sys(err, "cannot watch %s", watch->top);
    for (char *at = events; at < events + size && !watch->over;) {
        const struct inotify_event *event = (void *)at;

        if (event->mask & IN_Q_OVERFLOW)
            return begin(watch, HUTCH_FILE_EVENT_OVERFLOW, err);
        if (on_event(watch, event, err) < 0)
            return -1;
        at += sizeof *event + event->len;
    }
    return 0;
}

static int run(const struct errand_job *job, struct error *err)
{
    const struct hutch_file_watch_params *params = job->params;
    char top[PATH_MAX];
    struct watch watch = {job, params->recursive, top, .inotify = -1};

    if (!realpath(job->path, top))
        return error_path(err, "cannot watch %s", job->path);
    list_init(&watch.all);
    if (begin(&watch, HUTCH_FILE_EVENT_READY, err) < 0)
        return -1;
    while (errand_flush(job, &watch.out, err) == 0) {
        if (watch.over)
            return 0;
        if (read_events(&watch, err) < 0)
            return -1;
    }
    return -1;
}

void agent_file_watch(struct rpc_call *call, const struct hutch_file_watch_params *params)
{
    errand_start(call, &(struct errand_spec){run, params, params->path, params->user,
                                             .download = params->stream});
}
