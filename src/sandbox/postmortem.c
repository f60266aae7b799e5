#include "sandbox/postmortem.h"

#include "base/clock.h"
#include "base/text.h"
#include "rpc/value.h"
#include "sandbox/host.h"

static void drop(struct postmortems *postmortems, size_t at)
{
    struct stored_postmortem_row **row = &postmortems->rows[at];

    store_delete(postmortems->host->store, STORE_POSTMORTEMS, (*row)->logs->sandbox);
    rpc_value_free(*row);
    memmove(row, row + 1, (--postmortems->count - at) * sizeof(void *));
}

/* The oldest; but a tenant that has half of them makes room among its own. */
static size_t first_to_go(const struct postmortems *postmortems, const char *tenant)
{
    size_t own = 0, oldest = 0;

    for (size_t i = postmortems->count; i-- > 0;) {
        if (text_equal(postmortems->rows[i]->tenant, tenant)) {
            own++;
            oldest = i;
        }
    }
    return own >= POSTMORTEMS_MAX / 2 ? oldest : 0;
}

static void on_expiry(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct postmortems *postmortems = container_of(watcher, struct postmortems, expiry);
    uint64_t now_ms = clock_unix_ms();

    ev_timer_stop(loop, watcher);
    while (postmortems->count > 0) {
        const struct hutch_failure *failure = postmortems->rows[0]->logs->failure;
        uint64_t due_ms = failure->time_ms + postmortems->host->settings->keep_failed_ms;

        if (due_ms > now_ms) {
            ev_timer_set(watcher, (double)(due_ms - now_ms) / 1e3, 0);
            ev_timer_start(loop, watcher);
            return;
        }
        drop(postmortems, 0);
    }
}

void postmortems_review(struct postmortems *postmortems)
{
    ev_feed_event(postmortems->host->loop, &postmortems->expiry, EV_TIMER);
}

static void keep(void *arg, void *row)
{
    struct postmortems *postmortems = arg;

    if (postmortems->count == POSTMORTEMS_MAX)
        drop(postmortems, first_to_go(postmortems, ((struct stored_postmortem_row *)row)->tenant));
    postmortems->rows[postmortems->count++] = row;
    postmortems_review(postmortems);
}

void postmortems_init(struct postmortems *postmortems, struct host *host)
{
    postmortems->host = host;
    ev_init(&postmortems->expiry, on_expiry);
}

int postmortems_load(struct postmortems *postmortems, struct error *err)
{
    return store_load(postmortems->host->store, STORE_POSTMORTEMS, keep, postmortems, err);
}

void postmortems_fini(struct postmortems *postmortems)
{
    ev_timer_stop(postmortems->host->loop, &postmortems->expiry);
    while (postmortems->count > 0)
        rpc_value_free(postmortems->rows[--postmortems->count]);
}

void postmortems_add(struct postmortems *postmortems, const struct hutch_sandbox *sandbox,
                     const struct hutch_logs *logs)
{
    struct stored_postmortem_row row = {sandbox->tenant, sandbox->name, logs};

    store_put(postmortems->host->store, STORE_POSTMORTEMS, sandbox->id,
              (struct actor){sandbox->tenant, sandbox->caller}, &row);
    keep(postmortems, rpc_value_copy(&rpc_type_postmortem_row, &row));
}

const struct hutch_logs *postmortems_find(const struct postmortems *postmortems, const char *tenant,
                                          const char *sandbox)
{
    for (size_t i = postmortems->count; i-- > 0;) {
        const struct stored_postmortem_row *row = postmortems->rows[i];

        if (text_equal(row->tenant, tenant) &&
            (text_equal(row->logs->sandbox, sandbox) || text_equal(row->name, sandbox)))
            return row->logs;
    }
    return NULL;
}
