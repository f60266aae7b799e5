#include "gateway/trunk.h"

#include "base/mem.h"

#include <ev.h>
#include <poll.h>
#include <sys/socket.h>

/* Each has one call and up to three streams, of which a connection may have 1,024. */
#define USERS_MAX 256
#define IDLE_S 60

struct trunk {
    struct hutch *hutch;
    bool is_ready;
    unsigned user_count;
    struct list waiting;
    struct list node; /* in its account, for as long as it takes new users */
    ev_io io;
    ev_prepare before_sleep;
    ev_timer idle;
};

static void trunk_free(struct trunk *trunk)
{
    list_remove(&trunk->node);
    ev_io_stop(EV_DEFAULT, &trunk->io);
    ev_prepare_stop(EV_DEFAULT, &trunk->before_sleep);
    ev_timer_stop(EV_DEFAULT, &trunk->idle);
    hutch_close(trunk->hutch);
    free(trunk);
}

static void announce(struct trunk *trunk, const struct hutch_error *error)
{
    trunk->is_ready = !error;
    if (error)
        list_remove(&trunk->node);
    list_each (user, &trunk->waiting, struct trunk_user, node) {
        list_remove(&user->node);
        user->hutch = error ? NULL : trunk->hutch;
        user->on_ready(user, error);
    }
}

static void on_assumed(void *arg, const struct hutch_error *error, const struct hutch_empty *empty)
{
    announce(arg, error);
}

static void serve(struct trunk *trunk)
{
    if (hutch_dispatch(trunk->hutch) < 0)
        list_remove(&trunk->node);
    if (!list_linked(&trunk->node) && trunk->user_count == 0)
        trunk_free(trunk);
}

static void on_io(struct ev_loop *loop, ev_io *watcher, int events)
{
    serve(container_of(watcher, struct trunk, io));
}

static void on_before_sleep(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    struct trunk *trunk = container_of(watcher, struct trunk, before_sleep);
    short polled = hutch_events(trunk->hutch);
    int wanted = (polled & POLLIN ? EV_READ : 0) | (polled & POLLOUT ? EV_WRITE : 0);

    if (wanted == (trunk->io.events & (EV_READ | EV_WRITE)))
        return;
    ev_io_stop(loop, &trunk->io);
    ev_io_set(&trunk->io, hutch_fd(trunk->hutch), wanted);
    if (wanted)
        ev_io_start(loop, &trunk->io);
}

static void on_idle(struct ev_loop *loop, ev_timer *watcher, int events)
{
    trunk_free(container_of(watcher, struct trunk, idle));
}

static struct trunk *find_room(const struct account *account)
{
    list_each (trunk, &account->trunks, struct trunk, node) {
        if (trunk->user_count < USERS_MAX)
            return trunk;
    }
    return NULL;
}

static struct trunk *trunk_new(struct account *account)
{
    struct trunk *trunk = mem_new(struct trunk);

    trunk->hutch = hutch_new();
    list_init(&trunk->waiting);
    list_append(&account->trunks, &trunk->node);
    ev_init(&trunk->io, on_io);
    ev_init(&trunk->idle, on_idle);
    ev_prepare_init(&trunk->before_sleep, on_before_sleep);
    ev_prepare_start(EV_DEFAULT, &trunk->before_sleep);
    return trunk;
}

void trunk_join(struct trunk_user *user, struct account *account, const char *socket)
{
    struct hutch_connection_assume_params assume = {account->tenant};
    struct trunk *open = find_room(account), *trunk = open ?: trunk_new(account);

    user->trunk = trunk;
    trunk->user_count++;
    list_append(&trunk->waiting, &user->node);
    ev_timer_stop(EV_DEFAULT, &trunk->idle);
    if (trunk->is_ready)
        announce(trunk, NULL);
    else if (!open && (hutch_connect(trunk->hutch, socket) < 0 ||
                       !hutch_connection_assume_async(trunk->hutch, &assume, on_assumed, trunk)))
        announce(trunk, hutch_last_error(trunk->hutch));
}

void trunk_leave(struct trunk_user *user)
{
    struct trunk *trunk = take_ptr(user->trunk);

    list_remove(&user->node);
    if (!trunk || --trunk->user_count > 0)
        return;
    if (!list_linked(&trunk->node)) {
        trunk_free(trunk);
        return;
    }
    ev_timer_set(&trunk->idle, IDLE_S, 0);
    ev_timer_start(EV_DEFAULT, &trunk->idle);
}

void trunks_close(struct account *account)
{
    list_each (trunk, &account->trunks, struct trunk, node) {
        shutdown(hutch_fd(trunk->hutch), SHUT_RDWR);
        while (hutch_dispatch(trunk->hutch) == 0)
            continue;
        serve(trunk);
    }
}
