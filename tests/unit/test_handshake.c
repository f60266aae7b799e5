/* One real link, with the test playing the other side, often badly. */
#include "wire.h"

#include "base/mem.h"
#include "rpc/link.h"
#include "rpc/packet.h"

#include <sys/socket.h>

static struct {
    struct ev_loop *loop;
    struct link link;
    int fd;
    struct buf heard, script;
    unsigned dials, faults, replies, pings;
    struct error fault;
} rig;

static int dial(struct link *link)
{
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    fd_close(&rig.fd);
    buf_fini(&rig.heard);
    rig.fd = ends[0];
    rig.dials++;
    return ends[1];
}

static void on_fault(struct link *link, const struct error *err)
{
    rig.faults++;
    rig.fault = *err;
}

static const struct link_hooks hooks = {.dial = dial, .on_fault = on_fault};

static int set_up(void **state)
{
    rig = (typeof(rig)){.loop = ev_loop_new(0), .fd = -1};
    return 0;
}

static int tear_down(void **state)
{
    link_fini(&rig.link, &failure);
    fd_close(&rig.fd);
    buf_fini(&rig.heard);
    buf_fini(&rig.script);
    ev_loop_destroy(rig.loop);
    return 0;
}

/* Sends the script in pieces, each of which the link reads by itself. */
static void play(size_t piece_max)
{
    while (rig.script.size > 0 && rig.faults == 0) {
        ssize_t sent = send(rig.fd, rig.script.data, MIN(piece_max, rig.script.size), MSG_NOSIGNAL);

        require(sent > 0);
        buf_consume(&rig.script, (size_t)sent);
        ev_run(rig.loop, EVRUN_NOWAIT);
    }
}

static void add_packet(uint64_t received, const char *frame)
{
    auto_buf struct buf payload = {0};

    if (frame)
        wire_put(&payload, "%s", frame);
    packet_write(&rig.script, &(struct packet){received, payload.data, payload.size});
}

static struct greeting hear(const char *magic)
{
    struct greeting greeting;

    while (buf_read(&rig.heard, rig.fd, 4 * KiB) <= 0 && rig.heard.size < sizeof greeting)
        ev_run(rig.loop, EVRUN_ONCE);
    require(rig.heard.size >= sizeof greeting && greeting_read(rig.heard.data, magic, &greeting));
    buf_consume(&rig.heard, sizeof greeting);
    return greeting;
}

static struct greeting start_host(void)
{
    link_init(&rig.link, rig.loop, &hooks, NULL);
    link_connect(&rig.link);
    ev_run(rig.loop, EVRUN_NOWAIT);
    return hear(PACKET_HELLO);
}

static void welcome(struct greeting greeting)
{
    memcpy(greeting.magic, PACKET_WELCOME, PACKET_MAGIC_SIZE);
    greeting_write(&rig.script, &greeting);
    play(7);
}

static void on_reply(void *arg, const struct error *err, const void *result)
{
    rig.replies += !err;
}

static void ping(void)
{
    assert_ok(rpc_request(&rig.link.peer, &rpc_method_ping, NULL, on_reply, NULL, NULL, &failure));
    ev_run(rig.loop, EVRUN_NOWAIT);
}

static void expect_fault(const char *words)
{
    play(4 * KiB);
    assert_int_equal(rig.faults, 1);
    assert_contains(rig.fault.message, words);
    assert_int_equal(rig.link.fd, -1);
    assert_false(ev_run(rig.loop, EVRUN_NOWAIT)); /* no watcher is left to dial */
}

static void the_formats_are_as_documented(void **state)
{
    auto_buf struct buf wanted = {0};

    link_init(&rig.link, rig.loop, &hooks, NULL);
    greeting_write(&rig.script, &(struct greeting){PACKET_HELLO, 2, 3, 4, 1});
    add_packet(0x105, "[2]");
    wire_put_hex(&wanted, "fe68757463683f01020000000000000003000000000000000400000000000000"
                          "01000000000000006772656574696e67"
                          "0501000000000000020000006461746191022d2d6f7665722d2d");
    assert_int_equal(rig.script.size, wanted.size);
    assert_memory_equal(rig.script.data, wanted.data, wanted.size);
}

static void the_host_repeats_its_hello_and_says_nothing_else(void **state)
{
    struct greeting first = start_host();

    ping();
    assert_int_equal(hear(PACKET_HELLO).nonce, first.nonce);
    assert_int_equal(hear(PACKET_HELLO).nonce, first.nonce);
    assert_int_equal(first.version, LINK_VERSION);
}

static void the_host_redials_with_a_new_nonce(void **state)
{
    struct greeting first = start_host(), second;

    welcome(first);
    fd_close(&rig.fd);
    while (rig.dials < 2)
        ev_run(rig.loop, EVRUN_ONCE);
    second = hear(PACKET_HELLO);
    assert_int_not_equal(second.nonce, first.nonce);
    assert_int_equal(second.epoch, first.epoch);
}

static void the_host_forgets_all_before_its_welcome(void **state)
{
    struct greeting hello = start_host(), stale = hello;

    stale.nonce++;
    welcome(stale);
    buf_printf(&rig.script, "%100000s", "noise");
    play(4 * KiB);
    assert_false(rig.link.up);
    assert_in_range(rig.link.wire_in.size, 0, sizeof hello);

    welcome(hello);
    ping();
    add_packet(rig.link.sent, "[1, 1, null, {}]");
    play(1);
    assert_int_equal(rig.replies, 1);
    assert_int_equal(rig.link.peer.out.size, 0);
}

static void a_version_that_was_not_offered_is_a_fault(void **state)
{
    struct greeting hello = start_host();

    hello.version++;
    welcome(hello);
    expect_fault("is not supported");
}

static void garbage_is_a_fault(void **state)
{
    welcome(start_host());
    add_packet(0, NULL);
    rig.script.data[12] ^= 1;
    expect_fault("not a packet");
}

static void a_wrong_trailer_is_a_fault(void **state)
{
    welcome(start_host());
    add_packet(0, NULL);
    rig.script.data[rig.script.size - 1] ^= 1;
    expect_fault("not a packet");
}

static void an_oversized_packet_is_a_fault(void **state)
{
    welcome(start_host());
    wire_put_hex(&rig.script, "0000000000000000e97f000064617461");
    expect_fault("not a packet");
}

static void an_oversized_frame_is_a_fault(void **state)
{
    welcome(start_host());
    packet_write(&rig.script, &(struct packet){0, (const uint8_t *)"\xdd\x10\0\0\0", 5});
    expect_fault("values");
}

static void acknowledging_what_was_not_sent_is_a_fault(void **state)
{
    welcome(start_host());
    ping();
    add_packet(rig.link.sent + 1, NULL);
    expect_fault("was acknowledged");
}

static void taking_an_acknowledgement_back_is_a_fault(void **state)
{
    welcome(start_host());
    ping();
    add_packet(2, NULL);
    add_packet(1, NULL);
    expect_fault("was acknowledged");
}

static void a_false_count_in_a_welcome_is_a_fault(void **state)
{
    struct greeting hello = start_host();

    ping();
    hello.received = 1;
    welcome(hello);
    expect_fault("was acknowledged");
}

static void a_second_reply_is_a_fault(void **state)
{
    welcome(start_host());
    ping();
    add_packet(0, "[1, 1, null, {}]");
    add_packet(0, "[1, 1, null, {}]");
    expect_fault("answers no request");
    assert_int_equal(rig.replies, 1);
}

static void a_request_from_the_guest_is_a_fault(void **state)
{
    welcome(start_host());
    add_packet(0, "[0, 1, 'ping', [{}]]");
    expect_fault("from the serving side");
}

static void a_guest_that_never_acknowledges_is_a_fault(void **state)
{
    auto_free void *data = mem_zalloc(MiB);
    struct hutch_stream_data_params piece = {1, 0, {data, MiB}};

    welcome(start_host());
    while (rig.faults == 0) {
        require(rig.link.peer.out.size < 2 * RPC_BACKLOG_MAX);
        rpc_notify(&rig.link.peer, &rpc_method_stream_data, &piece);
        add_packet(0, NULL);
        play(4 * KiB);
    }
    expect_fault("acknowledges nothing");
    assert_true(rig.link.peer.out.size > RPC_BACKLOG_MAX + RPC_FRAME_MAX);
}

static void the_host_acknowledges_a_one_way_flow(void **state)
{
    struct packet packet = {0};

    welcome(start_host());
    while (buf_read(&rig.heard, rig.fd, 4 * KiB) > 0)
        buf_fini(&rig.heard);
    while (rig.link.received < 64 * KiB) {
        add_packet(0, "[2, 'a notification that this version does not know', [{}]]");
        play(4 * KiB);
    }
    buf_read(&rig.heard, rig.fd, 4 * KiB);
    require(packet_read(&rig.heard, &packet) > 0);
    assert_int_equal(packet.received, rig.link.received);
}

static void serve_ping(struct rpc_call *call, const void *params)
{
    rig.pings++;
    rpc_reply(call, NULL);
}

static void start_guest(void)
{
    static const struct rpc_route route = {&rpc_method_ping, serve_ping};
    static const struct rpc_service service = {&route, 1};

    link_init(&rig.link, rig.loop, &hooks, &service);
    link_attach(&rig.link, dial(&rig.link));
}

static void add_hello(uint64_t nonce, uint64_t version)
{
    greeting_write(&rig.script, &(struct greeting){PACKET_HELLO, nonce, 99, 0, version});
}

static void the_guest_meets_a_newer_host_at_its_own_version(void **state)
{
    start_guest();
    add_hello(1, LINK_VERSION + 5);
    play(1);
    assert_int_equal(hear(PACKET_WELCOME).version, LINK_VERSION);
}

static void the_guest_welcomes_a_repeated_hello_once(void **state)
{
    start_guest();
    for (int i = 0; i < 3; i++)
        add_hello(1, LINK_VERSION);
    add_packet(0, "[0, 1, 'ping', [{}]]");
    play(sizeof(struct greeting));
    assert_int_equal(rig.pings, 1);
    assert_int_equal(hear(PACKET_WELCOME).nonce, 1);
    assert_null(memmem(rig.heard.data, rig.heard.size, PACKET_WELCOME, PACKET_MAGIC_SIZE));
}

/* Cuts a packet, and then a hello, after every count of bytes; a hello follows, byte by byte. */
static void the_guest_keeps_its_place_after_any_tear(void **state)
{
    uint64_t nonce = 1, received;

    start_guest();
    add_hello(nonce++, LINK_VERSION);
    add_packet(0, "[0, 1, 'ping', [{}]]");
    play(1);
    received = rig.link.received;
    for (size_t cut = 1; cut < 2 * sizeof(struct greeting); cut++) {
        if (cut < sizeof(struct greeting))
            add_packet(0, "[0, 2, 'ping', [{'long enough': 'to outlast a greeting'}]]");
        else
            add_hello(nonce++, LINK_VERSION);
        rig.script.size = cut % sizeof(struct greeting);
        add_hello(nonce, LINK_VERSION);
        play(1);
        assert_true(rig.link.up);
        assert_int_equal(rig.link.nonce, nonce++);
        assert_int_equal(rig.link.received, received);
    }
    assert_int_equal(rig.faults, 0);
}

int handshake_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_formats_are_as_documented, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_host_repeats_its_hello_and_says_nothing_else, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(the_host_redials_with_a_new_nonce, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_host_forgets_all_before_its_welcome, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_version_that_was_not_offered_is_a_fault, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(garbage_is_a_fault, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_wrong_trailer_is_a_fault, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_oversized_packet_is_a_fault, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_oversized_frame_is_a_fault, set_up, tear_down),
        cmocka_unit_test_setup_teardown(acknowledging_what_was_not_sent_is_a_fault, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(taking_an_acknowledgement_back_is_a_fault, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_false_count_in_a_welcome_is_a_fault, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_second_reply_is_a_fault, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_request_from_the_guest_is_a_fault, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_guest_that_never_acknowledges_is_a_fault, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(the_host_acknowledges_a_one_way_flow, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_guest_meets_a_newer_host_at_its_own_version, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(the_guest_welcomes_a_repeated_hello_once, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(the_guest_keeps_its_place_after_any_tear, set_up,
                                        tear_down),
    };

    return cmocka_run_group_tests_name("handshake", tests, NULL, NULL);
}
