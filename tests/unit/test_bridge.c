/* A bridge, with the test as its peer and at the far end of its socket. */
#include "wire.h"

#include "rpc/bridge.h"

#include <signal.h>
#include <sys/socket.h>

enum { IN = 1, OUT };

static struct rpc_peer peer;
static struct bridge bridge;
static struct ev_loop *loop;
static int far_end, outcome;
static char block[8 * KiB];

static void on_done(struct bridge *done, int errnum)
{
    outcome = errnum;
    bridge_close(done);
}

static int set_up(void **state)
{
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    require(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){sizeof block}, sizeof(int)) == 0);
    signal(SIGPIPE, SIG_IGN);
    far_end = ends[1];
    outcome = -1;
    loop = ev_loop_new(0);
    rpc_peer_init(&peer, NULL, wire_ignore_output);
    bridge = (struct bridge){on_done};
    assert_ok(bridge_open(&bridge, &peer, IN, OUT, &failure));
    bridge_start(&bridge, loop, ends[0]);
    return 0;
}

static int tear_down(void **state)
{
    bridge_close(&bridge);
    rpc_peer_close(&peer, &failure);
    ev_loop_destroy(loop);
    fd_close(&far_end);
    return 0;
}

static void turn(void)
{
    ev_run(loop, EVRUN_NOWAIT);
    buf_fini(&peer.out);
}

static void send_bytes(size_t size)
{
    wire_put(&peer.in, "[2, 'stream.data', [{'stream': %d, 'offset': %u, 'data': '%0*d'}]]", IN,
             (unsigned)bridge.in.offset, (int)size, 0);
    assert_ok(rpc_peer_dispatch(&peer, &failure));
}

static void a_slow_reader_has_at_most_a_window_waiting(void **state)
{
    for (size_t taken = 0; taken < 2 * RPC_STREAM_WINDOW;) {
        ssize_t size;

        if (bridge.in.credit > 0)
            send_bytes(bridge.in.credit);
        turn();
        assert_in_range(bridge.unwritten.size + bridge.in.credit, 1, RPC_STREAM_WINDOW);
        size = read(far_end, block, sizeof block);
        taken += (size_t)MAX(size, 0);
    }
}

/* Leaves more in the socket than the peer has room for, and closes it. */
static void overfill_and_close(void)
{
    while (bridge.out.credit > 0) {
        require(write(far_end, block, sizeof block) > 0);
        turn();
    }
    require(write(far_end, "last", 4) == 4);
    fd_close(&far_end);
    turn();
}

static void a_peer_that_reads_gets_the_last_words_of_a_closed_socket(void **state)
{
    overfill_and_close();
    send_bytes(1);
    turn();
    assert_int_equal(outcome, -1);
    assert_ok(wire_feed(&peer, "[2, 'stream.credit', [{'stream': %d, 'bytes': 100}]]", OUT));
    turn();
    turn();
    assert_int_equal(bridge.bytes_out, RPC_STREAM_WINDOW + 4);
    assert_int_equal(outcome, EPIPE);
}

static void a_peer_that_only_writes_to_a_closed_socket_is_not_left_waiting(void **state)
{
    overfill_and_close();
    send_bytes(1);
    turn();
    send_bytes(bridge.in.credit);
    turn();
    assert_int_equal(outcome, EPIPE);
}

int bridge_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_slow_reader_has_at_most_a_window_waiting, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_peer_that_reads_gets_the_last_words_of_a_closed_socket,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(
            a_peer_that_only_writes_to_a_closed_socket_is_not_left_waiting, set_up, tear_down),
    };

    return cmocka_run_group_tests_name("bridge", tests, NULL, NULL);
}
