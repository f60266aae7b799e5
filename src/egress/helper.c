#include "egress/helper.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/spawn.h"

#include <assert.h>
#include <signal.h>
#include <sys/pidfd.h>

#define RESTART_PAUSE_S 1.0

static const char *name_of(const struct helper *helper)
{
    return basename(helper->argv[0]);
}

static void end_process(struct helper *helper)
{
    if (helper->pidfd < 0)
        return;
    pidfd_send_signal(helper->pidfd, SIGKILL, NULL, 0);
    spawn_reap(helper->pidfd);
    fd_close(&helper->pidfd);
}

/* If this fails, the other end closes, and the loop hears of that. */
static int replace_process(struct job *job, struct error *err)
{
    struct helper *helper = container_of(job, struct helper, job);
    auto_close int its_end = take_fd(&helper->its_end);
    const struct spawn spawn = {
        .argv = (const char *const *)helper->argv,
        .fds = (int[]){-1, -1, STDERR_FILENO, [CHANNEL_HELPER_FD] = its_end},
        .fd_count = CHANNEL_HELPER_FD + 1,
        .detached = true,
    };

    end_process(helper);
    if (its_end >= 0 && (helper->pidfd = spawn_start(&spawn, err)) < 0)
        return -1;
    return 0;
}

static void on_replaced(struct job *job, const struct error *err)
{
    struct helper *helper = container_of(job, struct helper, job);

    helper->busy = false;
    if (err)
        log_error("helper did not start", "program", name_of(helper), "error", err->message);
}

static void submit(struct helper *helper)
{
    helper->busy = true;
    workers_submit(helper->engine->workers, &helper->job);
}

static void disconnect(struct helper *helper)
{
    struct error why;

    (void)error_set(&why, HUTCH_ERR_UNAVAILABLE, "%s has ended", name_of(helper));
    helper->connected = false;
    channel_close(&helper->channel, &why);
}

void helper_retire(struct helper *helper)
{
    bool was_busy = helper->busy;

    if (!helper->connected)
        return;
    helper->busy = true; /* so that no failing request starts another on a half-closed channel */
    disconnect(helper);
    if (!was_busy)
        submit(helper);
}

static void on_lost(struct channel *channel, const struct error *err)
{
    struct helper *helper = container_of(channel, struct helper, channel);

    log_warn("helper lost", "program", name_of(helper), "error", err->message);
    helper->lost = true;
    helper_retire(helper);
}

static int connect_anew(struct helper *helper, struct error *err)
{
    helper->its_end = channel_pair(&helper->channel, helper->engine->loop, NULL, err);
    if (helper->its_end < 0)
        return -1;
    helper->channel.on_lost = on_lost;
    helper->channel.takes_fds = true;
    helper->connected = true;
    helper->started_at = ev_now(helper->engine->loop);
    return 0;
}

int helper_init(struct helper *helper, const struct engine *engine, const char *const *argv,
                struct error *err)
{
    char program[PATH_MAX];

    if (spawn_find_own(argv[0], program, err) < 0)
        return -1;
    *helper = (struct helper){
        .engine = engine,
        .job = {.run = replace_process, .done = on_replaced},
        .pidfd = -1,
    };
    for (size_t i = 0; argv[i]; i++) {
        assert(i + 1 < HELPER_ARGS_MAX);
        helper->argv[i] = mem_strdup(i == 0 ? program : argv[i]);
    }
    return connect_anew(helper, err) ?: replace_process(&helper->job, err);
}

void helper_fini(struct helper *helper)
{
    if (!helper->engine)
        return;
    if (helper->connected)
        disconnect(helper);
    end_process(helper);
    for (size_t i = 0; i < HELPER_ARGS_MAX; i++)
        free(helper->argv[i]);
}

struct channel *helper_channel(struct helper *helper, struct error *err)
{
    if (helper->connected)
        return &helper->channel;
    if (helper->busy || ev_now(helper->engine->loop) < helper->started_at + RESTART_PAUSE_S) {
        (void)error_set(err, HUTCH_ERR_UNAVAILABLE, "%s is not running", name_of(helper));
        return NULL;
    }
    if (connect_anew(helper, err) < 0)
        return NULL;
    submit(helper);
    return &helper->channel;
}

bool helper_is_well(struct helper *helper)
{
    if (helper->lost && helper_channel(helper, &(struct error){0}))
        helper->lost = ev_now(helper->engine->loop) < helper->started_at + RESTART_PAUSE_S;
    return !helper->lost;
}
