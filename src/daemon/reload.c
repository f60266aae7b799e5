#include "daemon/reload.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/paths.h"
#include "base/text.h"
#include "daemon/notify.h"
#include "daemon/operations.h"
#include "daemon/routes.h"

#include <inttypes.h>
#include <sys/stat.h>

struct request {
    struct rpc_call *call;
    struct list node;
};

/* A pipe gave all that it had at start-up, and would now seem empty, or never end. */
static int check_rereadable(const char *path, struct error *err)
{
    struct stat status;

    if (!path || text_equal(path, "/dev/null") || stat(path, &status) < 0 ||
        S_ISREG(status.st_mode))
        return 0;
    return error_set(err, HUTCH_ERR_INVALID_STATE, "%s is not a file that can be read again", path);
}

static int read_afresh(struct job *job, struct error *err)
{
    struct reload *reload = container_of(job, struct reload, job);
    struct config *fresh = &reload->fresh;
    char *absolute;

    config_init(fresh);
    if (check_rereadable(flags_config_path(reload->flags), err) < 0 ||
        flags_apply(reload->flags, fresh, err) < 0 || config_check(fresh, err) < 0)
        return -1;
    /* As at start-up, or it would seem to have changed. */
    absolute = realpath(fresh->settings.state_dir, NULL);
    if (absolute) {
        free(fresh->settings.state_dir);
        fresh->settings.state_dir = absolute;
    }
    return 0;
}

/* Cuts the names apart, where they are. The caller frees the list. */
static struct hutch_strings split(struct buf *names)
{
    const char **items = mem_resize(NULL, names->size / 2 + 1, sizeof *items);
    size_t count = 0;

    for (char *rest = buf_text(names); (items[count] = strtok_r(NULL, " ", &rest));)
        count++;
    return (struct hutch_strings){items, count};
}

static void announce(struct reload *reload, const struct hutch_daemon_reload_result *result)
{
    const struct request *first = list_first(&reload->served, struct request, node);
    struct actor actor = {DEFAULT_TENANT, CALLER_DAEMON};
    auto_buf struct buf pending = {0};

    if (first && first->call->peer)
        actor.caller = client_of(first->call)->actor.caller;
    /* Not their names, which tell of other tenants. */
    events_emit(&reload->operations->server->host->events, "daemon.reloaded", actor, NULL,
                "changed", log_number(result->changed.count), "restart_needed",
                log_number(result->restart_needed.count));
    for (size_t i = 0; i < result->changed.count; i++)
        log_info("setting changed", "setting", result->changed.items[i]);
    if (result->restart_needed.count > 0)
        log_warn("some settings need a restart", "settings",
                 events_join(&pending, result->restart_needed));
}

static void answer(struct list *requests, const struct error *err, const void *result)
{
    list_each (request, requests, struct request, node) {
        if (err)
            rpc_fail(request->call, err);
        else
            rpc_reply(request->call, result);
        free(request);
    }
    list_init(requests);
}

/* Rights come last, so that an operator who has taken its own away still gets its answer. */
static void take_over(struct reload *reload)
{
    struct server *server = reload->operations->server;
    const struct settings before = reload->config->settings;
    struct config_changes changes = {0};
    struct hutch_daemon_reload_result result;

    config_adopt(reload->config, &reload->fresh, &changes);
    result = (struct hutch_daemon_reload_result){split(&changes.applied), split(&changes.pending)};
    log_threshold = reload->config->log_level;
    reload->restart_needed = (uint32_t)result.restart_needed.count;
    announce(reload, &result);
    host_reconfigure(server->host, &before);
    answer(&reload->served, NULL, &result);
    server_review_rights(server);

    free((void *)result.changed.items);
    free((void *)result.restart_needed.items);
    buf_fini(&changes.applied);
    buf_fini(&changes.pending);
}

static void begin(struct reload *reload)
{
    auto_free char *state =
        mem_printf("RELOADING=1\nMONOTONIC_USEC=%" PRIu64 "\n", clock_steady_us());

    notify_send(state, "reloading");
    list_each (request, &reload->waiting, struct request, node) {
        list_remove(&request->node);
        list_append(&reload->served, &request->node);
    }
    reload->busy = true;
    reload->signalled = false;
    workers_submit(reload->worker, &reload->job);
}

static void on_read(struct job *job, const struct error *cause)
{
    struct reload *reload = container_of(job, struct reload, job);
    bool serving = reload->operations->server->fd >= 0;
    struct error err;

    reload->busy = false;
    reload->failed = cause != NULL;
    if (!serving) {
        (void)error_set(&err, HUTCH_ERR_UNAVAILABLE, "the daemon is shutting down");
        answer(&reload->served, &err, NULL);
        answer(&reload->waiting, &err, NULL);
    } else if (cause) {
        (void)error_set(&err, HUTCH_ERR_INVALID_ARGUMENT, "nothing was changed: %s",
                        cause->message);
        log_error("cannot reload", "error", err.message);
        answer(&reload->served, &err, NULL);
    } else {
        take_over(reload);
    }
    config_fini(&reload->fresh);
    if (!serving)
        return;
    operations_ready(reload->operations);
    if (reload->signalled || !list_empty(&reload->waiting))
        begin(reload);
}

int reload_init(struct reload *reload, struct operations *operations, struct config *config,
                const struct flags *flags, struct error *err)
{
    *reload = (struct reload){operations, config, flags};
    reload->job = (struct job){.run = read_afresh, .done = on_read};
    list_init(&reload->waiting);
    list_init(&reload->served);
    reload->worker = workers_new(operations->server->loop, "reload", 1, err);
    return reload->worker ? 0 : -1;
}

void reload_fini(struct reload *reload)
{
    workers_free(reload->worker);
}

void reload_request(struct reload *reload, struct rpc_call *call)
{
    if (call) {
        struct request *request = mem_new(struct request);

        request->call = call;
        list_append(&reload->waiting, &request->node);
    }
    reload->signalled |= !call;
    if (!reload->busy)
        begin(reload);
}

void daemon_daemon_reload(struct rpc_call *call, const struct hutch_empty *params)
{
    reload_request(&operations_of(call)->reload, call);
}
