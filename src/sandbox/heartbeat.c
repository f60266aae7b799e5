#include "sandbox/heartbeat.h"

#define SILENT_BEATS_MAX 3

static void on_pong(void *heartbeat, const struct error *err, const void *result)
{
    ((struct heartbeat *)heartbeat)->pinged = false;
}

/* Any byte will do as an answer, since a ping may be queued behind a great deal else. */
static void on_beat(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct heartbeat *heartbeat = container_of(watcher, struct heartbeat, timer);
    struct link *link = heartbeat->link;
    bool heard = link->received != heartbeat->received_at_beat;
    struct error err;

    /* Counted from now, so that the beats that a stalled host missed do not come all at once. */
    ev_timer_again(loop, watcher);
    heartbeat->received_at_beat = link->received;
    heartbeat->silent_beats = heard ? 0 : heartbeat->silent_beats + 1;
    if (heartbeat->silent_beats > SILENT_BEATS_MAX) {
        (void)error_set(&err, HUTCH_ERR_SANDBOX_FAILED,
                        "the guest has not answered for %g s: it has halted or hung",
                        watcher->repeat * SILENT_BEATS_MAX);
        heartbeat->on_silence(heartbeat, &err);
    } else if (!heard && !heartbeat->pinged) {
        heartbeat->pinged =
            rpc_request(&link->peer, &rpc_method_ping, NULL, on_pong, heartbeat, NULL, &err) == 0;
    }
}

void heartbeat_init(struct heartbeat *heartbeat, struct link *link,
                    void (*on_silence)(struct heartbeat *heartbeat, const struct error *err))
{
    *heartbeat = (struct heartbeat){.on_silence = on_silence, .link = link};
    ev_init(&heartbeat->timer, on_beat);
}

void heartbeat_start(struct heartbeat *heartbeat, double interval_s)
{
    heartbeat->timer.repeat = interval_s;
    ev_timer_again(heartbeat->link->loop, &heartbeat->timer);
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
    ev_timer_stop(heartbeat->link->loop, &heartbeat->timer);
}
