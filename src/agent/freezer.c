/* Each `guest.freeze` syncs, freezes and syncs again. The agent goes on serving meanwhile. */
#include "agent/freezer.h"

#include "agent/process.h"
#include "agent/routes.h"
#include "base/clock.h"
#include "base/mem.h"

#include <sched.h>

#define PATIENCE_US 2000000
/* The kernel's own notice may come 10 ms late. */
#define LOOK_EVERY_S 0.0005
#define SYNCER_STACK_SIZE (16 * KiB)

struct freeze {
    struct rpc_call *call; /* NULL once it is given up, while the syncer still has the stack */
    bool sync, frozen;
    uint64_t deadline_us;
    ev_timer look;
    ev_child syncer;
    void (*after_sync)(struct freeze *freeze);
    struct list node;
    _Alignas(max_align_t) char stack[SYNCER_STACK_SIZE];
};

static struct list pending = LIST_INITIALIZER(pending);
static bool is_on;

bool freezer_is_on(void)
{
    return is_on;
}

static void turn(bool on)
{
    if (is_on == on)
        return;
    is_on = on;
    cgroups_freeze(on);
    processes_stop_clock(on);
}

/* Returns the call, to be answered. */
static struct rpc_call *finish(struct freeze *freeze)
{
    struct rpc_call *call = take_ptr(freeze->call);

    ev_timer_stop(EV_DEFAULT, &freeze->look);
    list_remove(&freeze->node);
    if (!ev_is_active(&freeze->syncer))
        free(freeze);
    return call;
}

static void on_cancel(struct rpc_call *call)
{
    rpc_refuse(finish(call->arg), HUTCH_ERR_CANCELLED, "the freeze was called off");
}

static void reply(struct freeze *freeze)
{
    struct agent_guest_freeze_result result = {freeze->frozen};

    rpc_reply(finish(freeze), &result);
}

static int syncer_main(void *arg)
{
    sync();
    return 0;
}

static void on_synced(struct ev_loop *loop, ev_child *watcher, int events)
{
    struct freeze *freeze = container_of(watcher, struct freeze, syncer);

    ev_child_stop(loop, watcher);
    if (!freeze->call) {
        free(freeze);
        return;
    }
    if (watcher->rstatus != 0)
        sync(); /* a command has killed the syncer */
    freeze->after_sync(freeze);
}

static void sync_then(struct freeze *freeze, void (*next)(struct freeze *freeze))
{
    if (freeze->sync) {
        pid_t pid = clone(syncer_main, freeze->stack + sizeof freeze->stack,
                          CLONE_VM | CLONE_FILES | SIGCHLD, NULL);

        if (pid > 0) {
            freeze->after_sync = next;
            ev_child_init(&freeze->syncer, on_synced, pid, 0);
            ev_child_start(EV_DEFAULT, &freeze->syncer);
            return;
        }
        sync();
    }
    next(freeze);
}

static void on_look(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct freeze *freeze = container_of(watcher, struct freeze, look);

    freeze->frozen = cgroups_are_frozen();
    if (!freeze->frozen && clock_steady_us() < freeze->deadline_us) {
        ev_timer_again(loop, watcher);
        return;
    }
    ev_timer_stop(loop, watcher);
    sync_then(freeze, reply);
}

static void start_freezing(struct freeze *freeze)
{
    turn(true);
    freeze->deadline_us = clock_steady_us() + PATIENCE_US;
    on_look(EV_DEFAULT, &freeze->look, 0);
}

void agent_guest_freeze(struct rpc_call *call, const struct agent_guest_freeze_params *params)
{
    struct freeze *freeze = call->arg = mem_new(struct freeze);

    call->on_cancel = on_cancel;
    freeze->call = call;
    freeze->sync = params->sync;
    ev_timer_init(&freeze->look, on_look, 0, LOOK_EVERY_S);
    list_append(&pending, &freeze->node);
    sync_then(freeze, start_freezing);
}

void freezer_thaw(void)
{
    list_each (freeze, &pending, struct freeze, node)
        on_cancel(freeze->call);
    turn(false);
}
