#include "agent/backlog.h"

/* Above what streams alone can queue, so that they never starve a reply. */
#define BACKLOG_MAX (1 * MiB)

static void on_prepare(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    struct backlog_turn *turn = container_of(watcher, struct backlog_turn, watcher);

    if (turn->peer->out.size < BACKLOG_MAX)
        ev_feed_event(loop, turn->wake, EV_CUSTOM);
}

bool backlog_take_turn(struct backlog_turn *turn, const struct rpc_peer *peer, ev_async *wake)
{
    backlog_leave(turn);
    if (peer->out.size < BACKLOG_MAX)
        return true;
    turn->peer = peer;
    turn->wake = wake;
    ev_prepare_init(&turn->watcher, on_prepare);
    ev_prepare_start(EV_DEFAULT, &turn->watcher);
    return false;
}

void backlog_leave(struct backlog_turn *turn)
{
    ev_prepare_stop(EV_DEFAULT, &turn->watcher);
}
