#include "egress/warden.h"

#include "base/log.h"
#include "base/mem.h"
#include "egress/egress.h"
#include "egress/routes.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>

#define ANSWER_TIMEOUT_MS 10000
#define START_INTERVAL_S 1.0

/* However little a gate's calls cost, it cannot keep the loop busy with them. */
static const struct rate channel_rate = {.per_s = 1 * MiB, .burst = 256 * KiB};

/* A request to the nursery. Its reply has a descriptor, so it is heard even if nobody cares. */
struct birth {
    struct warden *warden; /* or NULL */
    struct channel *nursery;
};

static struct egress *owner(struct warden *warden)
{
    return container_of(warden, struct egress, warden);
}

static void kill_gate(int *pidfd)
{
    if (*pidfd >= 0)
        pidfd_send_signal(*pidfd, SIGKILL, NULL, 0);
    fd_close(pidfd);
}

static void listen_for_knocks(struct warden *warden, bool listening)
{
    for (size_t i = 0; i < ARRAY_SIZE(warden->knocks); i++)
        (listening ? ev_io_start : ev_io_stop)(owner(warden)->loop, &warden->knocks[i]);
}

static void wake(struct warden *warden)
{
    for (struct warden_waiter *waiter;
         (waiter = list_first(&warden->waiters, struct warden_waiter, node)) &&
         waiter->ticket <= warden->acknowledged;) {
        list_remove(&waiter->node);
        waiter->done(waiter);
    }
}

static void stop(struct warden *warden, const char *how)
{
    struct error why;

    if (!warden->running)
        return;
    warden->running = false;
    owner(warden)->host->gates--;
    ev_timer_stop(owner(warden)->loop, &warden->deadline);
    kill_gate(&warden->pidfd);
    if (warden->birth)
        take_ptr(warden->birth)->warden = NULL;
    (void)error_set(&why, HUTCH_ERR_UNAVAILABLE, "the gate has gone");
    channel_close(&warden->channel, &why);
    flows_end_all(owner(warden), how);
    parcels_forget(owner(warden));
    warden->acknowledged = warden->told;
    wake(warden);
}

static void fail(struct warden *warden, const struct error *err)
{
    struct egress *egress = owner(warden);

    log_warn("gate failed", "sandbox", egress->sandbox, "error", err->message);
    report(egress, "net.failed", "part", "gate", "error", err->message);
    stop(warden, "failed");
    ev_timer_set(&warden->pause, warden->started_at + START_INTERVAL_S - ev_now(egress->loop), 0);
    ev_timer_start(egress->loop, &warden->pause);
}

static void on_lost(struct channel *channel, const struct error *err)
{
    struct warden *warden = container_of(channel, struct warden, channel);
    struct error cause = *err;

    if (owner(warden)->gate_ran_out_of_memory(owner(warden)))
        (void)error_set(&cause, HUTCH_ERR_UNAVAILABLE, "it was killed for want of memory");
    fail(warden, &cause);
}

static void on_deadline(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct error err;

    (void)error_set(&err, HUTCH_ERR_TIMEOUT, "it has not taken its rules");
    fail(container_of(watcher, struct warden, deadline), &err);
}

/* The channel cannot be closed from inside one of its own callbacks. */
static void fail_soon(struct warden *warden)
{
    ev_feed_event(owner(warden)->loop, &warden->deadline, EV_TIMER);
}

static void on_configured(void *arg, const struct error *err, const void *result)
{
    struct warden *warden = arg;
    struct ev_loop *loop = owner(warden)->loop;

    if (err && warden->running)
        fail_soon(warden);
    if (err || ev_is_pending(&warden->deadline))
        return;
    (++warden->acknowledged == warden->told ? ev_timer_stop : ev_timer_again)(loop,
                                                                              &warden->deadline);
    wake(warden);
}

void warden_tell(struct warden *warden)
{
    struct egress *egress = owner(warden);
    struct inner_gate_configure_params params = {egress->policy->allow, egress->policy->deny};
    auto_with(parcel_fini) struct parcel parcel = {0};

    if (!warden->running)
        return;
    parcel_pack(&parcel, egress);
    params.secrets.items = parcel.items;
    params.secrets.count = parcel.count;
    if (warden->told++ == warden->acknowledged)
        ev_timer_again(egress->loop, &warden->deadline);
    if (rpc_request(&warden->channel.peer, &rpc_method_gate_configure, &params, on_configured,
                    warden, NULL, &(struct error){0}) < 0)
        fail_soon(warden);
}

bool warden_await(struct warden *warden, struct warden_waiter *waiter)
{
    if (warden->acknowledged == warden->told)
        return false;
    waiter->ticket = warden->told;
    list_append(&warden->waiters, &waiter->node);
    return true;
}

static void on_born(void *arg, const struct error *err, const void *result)
{
    auto_free struct birth *birth = arg;
    struct warden *warden = birth->warden;
    int pidfd = err ? -1 : channel_take_fd(birth->nursery);

    if (!warden) {
        kill_gate(&pidfd);
        return;
    }
    warden->birth = NULL;
    warden->pidfd = pidfd;
    if (err)
        fail(warden, err);
}

static int copy_sockets(const struct slot *slot, int copies[SLOT_SOCKETS], struct error *err)
{
    for (size_t i = 0; i < SLOT_SOCKETS; i++) {
        copies[i] = fcntl(slot->sockets[i], F_DUPFD_CLOEXEC, 0);
        if (copies[i] >= 0)
            continue;
        while (i-- > 0)
            fd_close(&copies[i]);
        return error_sys(err, "cannot hand over the slot");
    }
    return 0;
}

static int ask_nursery(struct warden *warden, struct channel *nursery, int *its_end,
                       struct error *err)
{
    struct egress *egress = owner(warden);
    const struct network_settings *settings = egress->host->settings;
    const struct inner_nursery_spawn_params params = {
        .folder = egress->machine_folder,
        .uid = egress->gate_uid,
        .address = egress->slot->address,
        .flows = settings->flows,
        .bytes_per_s = settings->mib_per_s * MiB,
    };
    auto_free struct birth *birth = mem_new(struct birth);
    int sockets[SLOT_SOCKETS];

    if (copy_sockets(egress->slot, sockets, err) < 0)
        return -1;
    *birth = (struct birth){warden, nursery};
    if (rpc_request(&nursery->peer, &rpc_method_nursery_spawn, &params, on_born, birth, NULL, err) <
        0) {
        for (size_t i = 0; i < SLOT_SOCKETS; i++)
            close(sockets[i]);
        return -1;
    }
    warden->birth = take_ptr(birth);
    channel_give_fd(nursery, take_fd(its_end));
    for (size_t i = 0; i < SLOT_SOCKETS; i++)
        channel_give_fd(nursery, sockets[i]);
    return 0;
}

static int start(struct warden *warden, struct error *err)
{
    struct egress *egress = owner(warden);
    struct channel *nursery = helper_channel(&egress->host->nursery, err);
    auto_close int its_end = -1;

    if (!nursery ||
        (its_end = channel_pair(&warden->channel, egress->loop, &egress_service, err)) < 0)
        return -1;
    warden->channel.on_lost = on_lost;
    warden->channel.bytes_in = channel_rate;
    warden->running = true;
    egress->host->gates++;
    warden_tell(warden);
    return ask_nursery(warden, nursery, &its_end, err);
}

static void on_knock(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct warden *warden = watcher->data;
    struct error err;

    listen_for_knocks(warden, false);
    warden->started_at = ev_now(loop);
    if (start(warden, &err) < 0)
        fail(warden, &err);
}

static void on_paused(struct ev_loop *loop, ev_timer *watcher, int events)
{
    listen_for_knocks(container_of(watcher, struct warden, pause), true);
}

void warden_init(struct warden *warden)
{
    struct egress *egress = owner(warden);

    warden->pidfd = -1;
    list_init(&warden->waiters);
    ev_init(&warden->pause, on_paused);
    ev_timer_init(&warden->deadline, on_deadline, 0,
                  engine_seconds(egress->host->engine, ANSWER_TIMEOUT_MS));
    for (size_t i = 0; i < ARRAY_SIZE(warden->knocks); i++) {
        ev_io_init(&warden->knocks[i], on_knock, egress->slot->sockets[i ? SLOT_UDP : SLOT_TCP],
                   EV_READ);
        warden->knocks[i].data = warden;
    }
    listen_for_knocks(warden, true);
}

void warden_fini(struct warden *warden)
{
    listen_for_knocks(warden, false);
    ev_timer_stop(owner(warden)->loop, &warden->pause);
    stop(warden, "stopped");
}
