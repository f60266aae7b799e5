/*
 * Two real links, joined by a relay that passes bytes in pieces of any size and drops the
 * connection anywhere. A seed decides all of it.
 */
#include "unit.h"

#include "rpc/link.h"
#include "rpc/packet.h"
#include "rpc/stream.h"

#include <sys/socket.h>

#define SEEDS 12
#define WRITES 60
#define WRITE_MAX 40000
#define STREAM_SIZE (700 * KiB) /* more than the window, and than a peer's backlog */
#define PERIOD 4099
#define STEPS_MAX 2000000

enum style {
    SOCKET, /* a drop is an end of file, and the next connection is a new descriptor */
    SERIAL, /* the guest sees no drop, and old bytes go on arriving on both sides */
};

struct side {
    struct link link;
    int fd;           /* the relay's end of this side's connection */
    struct buf queue; /* on its way to this side */
    struct rpc_stream source, sink;
};

static struct {
    struct ev_loop *loop;
    enum style style;
    uint64_t seed;
    struct side host, guest;
    struct rpc_call *run;
    unsigned served, answered, cancelled, failed, drops, ups, hangups;
    bool run_answered;
} rig;

/* What requests and streams carry: noise, with greetings of another epoch in it. */
static uint8_t pattern[PERIOD + WRITE_MAX];

static void make_pattern(void)
{
    auto_buf struct buf greetings = {0};
    uint64_t seed = 1;

    greeting_write(&greetings, &(struct greeting){PACKET_HELLO, 7, 7, 0, 1});
    greeting_write(&greetings, &(struct greeting){PACKET_WELCOME, 7, 7, 0, 1});
    for (size_t i = 0; i < sizeof pattern; i++) {
        if (i >= PERIOD)
            pattern[i] = pattern[i - PERIOD];
        else
            pattern[i] = i < greetings.size ? greetings.data[i] : (uint8_t)roll(&seed, 256);
    }
}

static void on_room(struct rpc_stream *stream)
{
    for (size_t size; (size = MIN(rpc_stream_room(stream), STREAM_SIZE - stream->offset)) > 0;)
        rpc_stream_write(stream, stream->offset, pattern + stream->offset % PERIOD,
                         MIN(size, WRITE_MAX));
    if (stream->offset == STREAM_SIZE)
        rpc_stream_end(stream);
}

static void on_data(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size)
{
    require(memcmp(data, pattern + offset % PERIOD, size) == 0);
    rpc_stream_allow(stream, RPC_STREAM_WINDOW);
}

static void open_streams(struct side *side, uint32_t source, uint32_t sink)
{
    side->source = (struct rpc_stream){.on_room = on_room};
    side->sink = (struct rpc_stream){.on_data = on_data, .contiguous = true};
    assert_ok(rpc_stream_open(&side->source, &side->link.peer, source, &failure));
    assert_ok(rpc_stream_open(&side->sink, &side->link.peer, sink, &failure));
    on_room(&side->source);
}

/* A write's number goes out as its mode, and comes back as the file's size. */
static void serve_write(struct rpc_call *call, const void *params)
{
    const struct hutch_file_write_params *write = params;

    assert_int_equal(write->mode, rig.served++);
    require(write->data.size == 0 || memcmp(write->data.data, pattern, write->data.size) == 0);
    rpc_reply(call, &(struct hutch_file){.size = write->mode});
}

static void on_written(void *arg, const struct error *err, const void *result)
{
    require(!err);
    assert_int_equal(((const struct hutch_file *)result)->size, rig.answered++);
}

static void request_write(uint32_t number, size_t size)
{
    struct hutch_file_write_params write = {"box", "/f", .data = {pattern, size}, .mode = number};

    assert_ok(rpc_request(&rig.host.link.peer, &rpc_method_file_write, &write, on_written, NULL,
                          NULL, &failure));
}

static void on_cancel(struct rpc_call *call)
{
    rig.cancelled++;
    rig.run = NULL;
    rpc_refuse(call, HUTCH_ERR_CANCELLED, "cancelled");
}

static void serve_run(struct rpc_call *call, const void *params)
{
    const struct hutch_process_run_params *run = params;

    require(!rig.run);
    rig.run = call;
    call->on_cancel = on_cancel;
    open_streams(&rig.guest, run->stdout_stream, run->stdin_stream);
}

static void on_ran(void *arg, const struct error *err, const void *result)
{
    require(!rig.run_answered);
    rig.run_answered = !err;
    rig.failed += err != NULL;
}

static void request_run(void)
{
    struct hutch_process_run_params run = {
        "box", {(const char *[]){"cat"}, 1}, .stdin_stream = 1, .stdout_stream = 2};

    assert_ok(rpc_request(&rig.host.link.peer, &rpc_method_process_run, &run, on_ran, NULL, NULL,
                          &failure));
    open_streams(&rig.host, run.stdin_stream, run.stdout_stream);
}

static int connect_side(struct side *side)
{
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    fd_close(&side->fd);
    side->fd = ends[0];
    return ends[1];
}

static int dial(struct link *link)
{
    if (roll(&rig.seed, 5) == 0)
        return -1;
    if (rig.style == SOCKET || rig.guest.fd < 0)
        link_attach(&rig.guest.link, connect_side(&rig.guest));
    return connect_side(&rig.host);
}

static void on_up(struct link *link)
{
    rig.ups++;
}

static void on_hangup(struct link *link)
{
    rig.hangups++;
}

static void on_fault(struct link *link, const struct error *err)
{
    fail_with(err->message, __FILE__, __LINE__);
}

static const struct link_hooks hooks = {dial, on_up, on_hangup, on_fault};

static void begin(enum style style, uint64_t seed)
{
    static const struct rpc_route routes[] = {
        {&rpc_method_file_write, serve_write},
        {&rpc_method_process_run, serve_run},
    };
    static const struct rpc_service service = {routes, ARRAY_SIZE(routes)};

    make_pattern();
    rig = (typeof(rig)){ev_loop_new(0), style, seed, .host.fd = -1, .guest.fd = -1};
    link_init(&rig.host.link, rig.loop, &hooks, NULL);
    link_init(&rig.guest.link, rig.loop, &hooks, &service);
    link_connect(&rig.host.link);
}

static void end_side(struct side *side)
{
    link_fini(&side->link, &failure);
    fd_close(&side->fd);
    buf_fini(&side->queue);
}

static void end(void)
{
    end_side(&rig.host);
    end_side(&rig.guest);
    ev_loop_destroy(rig.loop);
}

static void drop(void)
{
    if (rig.host.fd < 0)
        return;
    rig.drops++;
    fd_close(&rig.host.fd);
    if (rig.style == SOCKET)
        fd_close(&rig.guest.fd);
    rig.host.queue.size = rig.style == SERIAL ? roll(&rig.seed, rig.host.queue.size + 1) : 0;
    rig.guest.queue.size = rig.style == SERIAL ? roll(&rig.seed, rig.guest.queue.size + 1) : 0;
}

/* Passes one piece on. Where little is waiting, as in a handshake, the pieces are small. */
static void pass(struct side *from, struct side *to, size_t piece_max)
{
    size_t size;
    ssize_t sent;

    if (from->fd >= 0 && to->queue.size < 32 * KiB)
        buf_read(&to->queue, from->fd, 32 * KiB);
    size = to->queue.size < 200 && roll(&rig.seed, 4) ? 1 + roll(&rig.seed, 24)
                                                      : 1 + roll(&rig.seed, 24 * KiB);
    size = MIN(MIN(size, piece_max), to->queue.size);
    sent = to->fd >= 0 && size > 0 ? send(to->fd, to->queue.data, size, MSG_NOSIGNAL) : 0;
    if (sent > 0)
        buf_consume(&to->queue, (size_t)sent);
}

static void step(size_t piece_max)
{
    /* The seed, and not the clock, says when the host tries again. */
    if (ev_is_active(&rig.host.link.retry)) {
        ev_timer_again(rig.loop, &rig.host.link.retry);
        if (roll(&rig.seed, rig.host.fd < 0 ? 2 : piece_max > 1 ? 12 : 200) == 0)
            ev_feed_event(rig.loop, &rig.host.link.retry, EV_TIMER);
    }
    ev_run(rig.loop, EVRUN_NOWAIT);
    pass(&rig.host, &rig.guest, piece_max);
    pass(&rig.guest, &rig.host, piece_max);
}

#define relay_until(condition, piece_max)                                                          \
    for (unsigned steps = 0; !(condition); step(piece_max))                                        \
    require(steps++ < STEPS_MAX)

static void converse_through_drops(enum style style, uint64_t seed)
{
    uint32_t requested = 0;

    begin(style, seed);
    request_run();
    for (unsigned steps = 0; !rig.run_answered || rig.answered < WRITES; steps++) {
        require(steps < STEPS_MAX);
        if (requested < WRITES && roll(&rig.seed, 30) == 0)
            request_write(requested++, roll(&rig.seed, roll(&rig.seed, 4) ? 200 : WRITE_MAX));
        if (rig.run && rig.guest.sink.ended && rig.guest.source.ended)
            rpc_reply(take_ptr(rig.run), &(struct hutch_outcome){"p"});
        if (roll(&rig.seed, 20) == 0)
            drop();
        step(SIZE_MAX);
    }

    assert_int_equal(rig.served, WRITES);
    assert_int_equal(rig.guest.sink.offset, STREAM_SIZE);
    assert_int_equal(rig.host.sink.offset, STREAM_SIZE);
    assert_int_equal(rig.cancelled + rig.failed, 0);
    /* Some drops came in the conversation, and some in a handshake. */
    assert_in_range(rig.ups, 2, rig.drops - 1);
    assert_int_equal(rig.hangups > 0, style == SOCKET);
    end();
}

static void all_arrives_once_over_a_socket_that_drops(void **state)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++)
        converse_through_drops(SOCKET, seed);
}

static void all_arrives_once_over_a_serial_port_that_drops(void **state)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++)
        converse_through_drops(SERIAL, seed);
}

/* A byte at a time, so that the look-alike is at the very end of the guest's input. */
static void a_hello_in_the_payload_is_only_payload(void **state)
{
    begin(SERIAL, 1);
    request_write(0, 200);
    relay_until(rig.answered == 1 || (rig.ups && rig.guest.link.epoch != rig.host.link.epoch), 1);
    assert_int_equal(rig.answered, 1);
    assert_int_equal(rig.ups, 1);
    end();
}

static void a_new_epoch_resets_the_guest(void **state)
{
    for (enum style style = SOCKET; style <= SERIAL; style++) {
        begin(style, 1);
        request_run();
        relay_until(rig.host.sink.offset > 0, SIZE_MAX);
        drop();
        link_fini(&rig.host.link, &failure);
        assert_int_equal(rig.failed, 1);
        assert_int_equal(rig.cancelled, 0);

        link_init(&rig.host.link, rig.loop, &hooks, NULL);
        link_connect(&rig.host.link);
        request_write(0, 100);
        relay_until(rig.answered == 1, SIZE_MAX);
        assert_int_equal(rig.cancelled, 1);
        assert_null(rig.guest.source.peer);
        assert_int_equal(rig.guest.link.epoch, rig.host.link.epoch);
        end();
    }
}

static void a_disconnect_keeps_the_conversation(void **state)
{
    begin(SOCKET, 1);
    request_write(0, 100);
    relay_until(rig.served == 1, SIZE_MAX);
    link_disconnect(&rig.host.link);
    drop();
    request_write(1, 100);
    relay_until(rig.hangups == 1, SIZE_MAX);
    assert_false(ev_run(rig.loop, EVRUN_NOWAIT)); /* no watcher is left to dial */

    link_connect(&rig.host.link);
    relay_until(rig.answered == 2, SIZE_MAX);
    assert_int_equal(rig.served, 2);
    assert_int_equal(rig.host.link.version, LINK_VERSION);
    end();
}

static void bulk_leaves_room_for_a_quiet_stream(void **state)
{
    struct rpc_peer *peer = &rig.host.link.peer;
    struct rpc_stream quiet = {.on_room = on_room};

    begin(SOCKET, 1);
    request_run();
    assert_ok(rpc_stream_open(&quiet, peer, 0, &failure));
    for (unsigned steps = 0; !rig.guest.sink.ended; step(SIZE_MAX)) {
        require(steps++ < STEPS_MAX);
        assert_in_range(peer->out.size, 0, 164 * KiB);
        assert_in_range(rig.guest.link.peer.out.size, 0, 164 * KiB);
        if (quiet.out_end <= peer->out_start) {
            require(rpc_stream_room(&quiet) > 0);
            rpc_stream_write(&quiet, quiet.offset, "x", 1);
            quiet.stalled = false; /* it has no more to say */
        }
    }
    require(quiet.offset > 1);
    end();
}

int link_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_arrives_once_over_a_socket_that_drops),
        cmocka_unit_test(all_arrives_once_over_a_serial_port_that_drops),
        cmocka_unit_test(a_hello_in_the_payload_is_only_payload),
        cmocka_unit_test(a_new_epoch_resets_the_guest),
        cmocka_unit_test(a_disconnect_keeps_the_conversation),
        cmocka_unit_test(bulk_leaves_room_for_a_quiet_stream),
    };

    return cmocka_run_group_tests_name("link", tests, NULL, NULL);
}
