#include "unit.h"

#include "rpc/channel.h"

#include <sys/eventfd.h>

#define CALLS 100

static struct {
    struct ev_loop *loop;
    struct channel asker, server;
    unsigned served, answered, lost;
} rig;

/* Each descriptor is a counter that holds the number of its call. */
static void serve_ping(struct rpc_call *call, const void *params)
{
    auto_close int fd = channel_take_fd(&rig.server);
    eventfd_t number = 0;

    rig.served++;
    if (rig.server.takes_fds)
        assert_true(eventfd_read(fd, &number) == 0 && number == rig.served);
    rpc_reply(call, NULL);
}

static void on_reply(void *arg, const struct error *err, const void *result)
{
    rig.answered += !err;
}

static void on_lost(struct channel *channel, const struct error *err)
{
    rig.lost++;
    channel_close(channel, err);
}

static int open_rig(void **state)
{
    static const struct rpc_route route = {&rpc_method_ping, serve_ping};
    static const struct rpc_service service = {&route, 1};
    int other;

    memset(&rig, 0, sizeof rig);
    rig.loop = ev_loop_new(0);
    other = channel_pair(&rig.asker, rig.loop, NULL, &failure);
    channel_open(&rig.server, rig.loop, other, &service);
    rig.asker.on_lost = rig.server.on_lost = on_lost;
    return other < 0;
}

static int close_rig(void **state)
{
    channel_close(&rig.asker, &failure);
    channel_close(&rig.server, &failure);
    ev_loop_destroy(rig.loop);
    return 0;
}

static void ask(void)
{
    assert_ok(rpc_request(&rig.asker.peer, &rpc_method_ping, NULL, on_reply, NULL, NULL, &failure));
}

static void descriptors_arrive_in_order_and_in_time(void **state)
{
    rig.server.takes_fds = true;
    for (unsigned number = 1; number <= CALLS; number++) {
        ask();
        channel_give_fd(&rig.asker, eventfd(number, 0));
    }
    while (rig.answered < CALLS && !rig.lost)
        ev_run(rig.loop, EVRUN_ONCE);
    assert_int_equal(rig.answered, CALLS);
    assert_int_equal(channel_take_fd(&rig.server), -1);
}

static void a_descriptor_that_is_not_wanted_ends_the_channel(void **state)
{
    ask();
    channel_give_fd(&rig.asker, eventfd(1, 0));
    while (rig.lost < 2 && !rig.answered)
        ev_run(rig.loop, EVRUN_ONCE);
    assert_int_equal(rig.served, 0);
}

static void a_side_that_is_over_its_rate_is_not_heard(void **state)
{
    rig.server.bytes_in = (struct rate){.per_s = 0.001, .burst = 1};
    ask();
    while (!rig.answered)
        ev_run(rig.loop, EVRUN_ONCE);
    ask();
    for (int turn = 0; turn < 10; turn++)
        ev_run(rig.loop, EVRUN_NOWAIT);
    assert_int_equal(rig.served, 1);
}

static void replies_count_against_the_rate(void **state)
{
    ask();
    rig.server.bytes_in = (struct rate){.per_s = 0.001, .burst = (double)rig.asker.peer.out.size};
    while (!rig.answered)
        ev_run(rig.loop, EVRUN_ONCE);
    assert_false(ev_is_active(&rig.server.readable));
}

int channel_tests(void)
{
#define rig_test(test) cmocka_unit_test_setup_teardown(test, open_rig, close_rig)
    const struct CMUnitTest tests[] = {
        rig_test(descriptors_arrive_in_order_and_in_time),
        rig_test(a_descriptor_that_is_not_wanted_ends_the_channel),
        rig_test(a_side_that_is_over_its_rate_is_not_heard),
        rig_test(replies_count_against_the_rate),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
