/*
 * guest.warm. After a restore no page is mapped and, under emulation, no code is translated. The
 * surest way to touch all that the first calls will need is to make those calls: a client inside
 * the agent sends them to a peer of its own, which has the real routes.
 */
#include "agent/routes.h"

#include "agent/freezer.h"
#include "agent/hostname.h"
#include "agent/sandbox.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/random.h"

#include <ev.h>

/* The second round takes the paths that only open once something has been used before. */
#define ROUNDS 2
#define COMMAND_TIMEOUT_MS 10000
/* The host may pause the guest at our reply. By then the kernel should have cleared up, too. */
#define REST_S 0.02
/* Until set-up the clock may show the uptime, and the kernel refuses any time before that. */
#define CLOCK_LEAD_NS (3600 * 1000000000ULL)

struct rehearsal {
    struct rpc_call *call;
    struct rpc_peer client, server;
    unsigned rounds;
    bool failed;
    struct error err;
    ev_timer rest;
    ev_async answered;
};

static void carry(struct rpc_peer *from, struct rpc_peer *to)
{
    struct error ignored;

    buf_append(&to->in, from->out.data, from->out.size);
    buf_consume(&from->out, from->out.size);
    rpc_peer_dispatch(to, &ignored);
}

static void on_client_output(struct rpc_peer *peer)
{
}

static void on_server_output(struct rpc_peer *peer)
{
    ev_feed_event(EV_DEFAULT, &container_of(peer, struct rehearsal, server)->answered, EV_CUSTOM);
}

static void on_answered(struct ev_loop *loop, ev_async *watcher, int events)
{
    struct rehearsal *rehearsal = container_of(watcher, struct rehearsal, answered);

    carry(&rehearsal->server, &rehearsal->client);
    if (rehearsal->client.requests.count == 0) {
        ev_now_update(loop);
        ev_timer_again(loop, &rehearsal->rest);
    }
}

/* An image that cannot run `true` still gets as far as trying. */
static void on_reply(void *arg, const struct error *err, const void *result)
{
    struct rehearsal *rehearsal = arg;

    if (!err || rehearsal->failed || err->code == HUTCH_ERR_PROGRAM_NOT_FOUND ||
        err->code == HUTCH_ERR_PROGRAM_NOT_RUNNABLE)
        return;
    rehearsal->failed = true;
    rehearsal->err = *err;
    error_prefix(&rehearsal->err, "the rehearsal failed");
}

static void send_request(struct rehearsal *rehearsal, const struct rpc_method *method,
                         const void *params)
{
    struct error ignored;

    rpc_request(&rehearsal->client, method, params, on_reply, rehearsal, NULL, &ignored);
    carry(&rehearsal->client, &rehearsal->server);
}

static void rehearse(struct rehearsal *rehearsal)
{
    uint8_t entropy[32];
    struct agent_guest_setup_params setup = {
        .hostname = HOSTNAME_NONE,
        .time_ns = clock_read_ns(CLOCK_REALTIME) + CLOCK_LEAD_NS,
        .entropy = {entropy, sizeof entropy},
        .env = {&(struct hutch_pair){"LANG", "C"}, 1},
    };
    struct hutch_process_run_params run = {
        .sandbox = HOSTNAME_NONE,
        .argv = {(const char *[]){"true"}, 1},
        .timeout_ms = COMMAND_TIMEOUT_MS,
        .stdout_stream = rehearsal->rounds % 2,
    };
    bool pretend = !sandbox;

    /* The pretence ends before the loop runs again, so no real call can take it for set-up. */
    if (pretend) {
        random_fill(entropy, sizeof entropy);
        send_request(rehearsal, &rpc_method_guest_setup, &setup);
    }
    send_request(rehearsal, &rpc_method_process_run, &run);
    if (pretend)
        sandbox_forget();
}

static void on_rested(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct rehearsal *rehearsal = container_of(watcher, struct rehearsal, rest);
    struct error nothing_under_way = {0};

    ev_timer_stop(loop, watcher);
    if (++rehearsal->rounds < ROUNDS) {
        rehearse(rehearsal);
        return;
    }
    rpc_peer_close(&rehearsal->client, &nothing_under_way);
    rpc_peer_close(&rehearsal->server, &nothing_under_way);
    if (rehearsal->failed)
        rpc_fail(rehearsal->call, &rehearsal->err);
    else
        rpc_reply(rehearsal->call, NULL);
    free(rehearsal);
}

void agent_guest_warm(struct rpc_call *call, const struct hutch_empty *params)
{
    struct rehearsal *rehearsal;

    if (freezer_is_on()) {
        rpc_reply(call, NULL);
        return;
    }
    rehearsal = mem_new(struct rehearsal);
    rehearsal->call = call;
    rpc_peer_init(&rehearsal->client, NULL, on_client_output);
    rpc_peer_init(&rehearsal->server, &agent_service, on_server_output);
    ev_timer_init(&rehearsal->rest, on_rested, 0, REST_S);
    ev_init(&rehearsal->answered, on_answered);
    rehearse(rehearsal);
}
