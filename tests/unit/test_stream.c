#include "wire.h"

#include "rpc/stream.h"

#define DATA "[2, 'stream.data', [{'stream': %d, 'offset': %lld, 'data': {'$bin': '%s'}}]]"
#define CREDIT "[2, 'stream.credit', [{'stream': %d, 'bytes': %llu}]]"
#define END "[2, 'stream.end', [{'stream': %d}]]"

enum { SINK = 1, SOURCE, UNOPENED };

static const uint8_t zeros[RPC_STREAM_WINDOW];
static struct rpc_peer peer;
static struct rpc_stream sink, source, other;
static struct buf events;

static void on_data(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size)
{
    buf_printf(&events, "%.*s@%u ", (int)size, (const char *)data, (unsigned)offset);
}

static void on_end(struct rpc_stream *stream)
{
    buf_printf(&events, "end ");
}

static void on_room(struct rpc_stream *stream)
{
    buf_printf(&events, "room%u ", stream->id);
}

static int set_up(void **state)
{
    rpc_peer_init(&peer, NULL, wire_ignore_output);
    sink = (struct rpc_stream){.on_data = on_data, .on_end = on_end};
    source = other = (struct rpc_stream){.on_room = on_room};
    return rpc_stream_open(&sink, &peer, SINK, &failure) |
           rpc_stream_open(&source, &peer, SOURCE, &failure);
}

static int tear_down(void **state)
{
    rpc_peer_close(&peer, &failure);
    buf_fini(&events);
    return 0;
}

static int feed_zeros(size_t size)
{
    wire_put(&peer.in, "[2, 'stream.data', [{'stream': %d, 'offset': %u, 'data': '%0*d'}]]", SINK,
             (unsigned)sink.offset, (int)size, 0);
    return rpc_peer_dispatch(&peer, &failure);
}

static void expect_violation(int result, const char *words)
{
    assert_refused(result, HUTCH_ERR_PROTOCOL, words);
    buf_fini(&peer.in);
}

static void data_arrives_with_its_offsets(void **state)
{
    assert_ok(wire_feed(&peer, DATA, SINK, 0LL, "6162"));
    assert_ok(wire_feed(&peer, DATA, SINK, 2LL, ""));
    assert_ok(wire_feed(&peer, DATA, SINK, 10LL, "63"));
    assert_ok(wire_feed(&peer, END, SINK));
    assert_string_equal(buf_text(&events), "ab@0 c@10 end ");
}

static void a_sender_spends_credit_and_waits_for_more(void **state)
{
    rpc_stream_write(&source, 5, "a", 1);
    wire_expect(&peer.out, DATA, SOURCE, 5LL, "61");
    assert_int_equal(rpc_stream_room(&source), RPC_STREAM_WINDOW - 1);
    rpc_stream_write(&source, 6, zeros, RPC_STREAM_WINDOW - 1);
    assert_int_equal(rpc_stream_room(&source), 0);

    assert_ok(wire_feed(&peer, CREDIT, SOURCE, 10ULL));
    assert_string_equal(buf_text(&events), "room2 ");
    assert_int_equal(rpc_stream_room(&source), 10);

    buf_fini(&peer.out);
    rpc_stream_end(&source);
    rpc_stream_end(&source);
    wire_expect(&peer.out, END, SOURCE);
    assert_int_equal(peer.out.size + rpc_stream_room(&source), 0);
}

static void small_grants_are_saved_up_unless_the_sender_is_dry(void **state)
{
    assert_ok(feed_zeros(100));
    rpc_stream_allow(&sink, SIZE_MAX);
    assert_int_equal(peer.out.size, 0);
    assert_ok(feed_zeros(64 * KiB));
    rpc_stream_allow(&sink, SIZE_MAX);
    wire_expect(&peer.out, CREDIT, SINK, 64 * KiB + 100);

    assert_ok(feed_zeros(RPC_STREAM_WINDOW));
    rpc_stream_allow(&sink, 0);
    rpc_stream_allow(&sink, 1);
    wire_expect(&peer.out, CREDIT, SINK, 1ULL);
}

static void back_up_output(void)
{
    assert_ok(wire_feed(&peer, CREDIT, SOURCE, 4 * GiB - 1));
    for (size_t room; (room = rpc_stream_room(&source)) > 0;) {
        require(peer.out.size < MiB);
        rpc_stream_write(&source, source.offset, zeros, room);
    }
    assert_ok(rpc_stream_open(&other, &peer, 0, &failure));
    assert_int_equal(rpc_stream_room(&other), 0);
    buf_fini(&events);
}

static void credit_does_not_overrule_a_backlog(void **state)
{
    back_up_output();
    rpc_peer_drained(&peer);
    assert_string_equal(buf_text(&events), "");

    buf_fini(&peer.out);
    rpc_peer_drained(&peer);
    rpc_peer_drained(&peer);
    assert_string_equal(buf_text(&events), "room2 room3 ");
}

static void fill_output(struct rpc_stream *stream)
{
    on_room(stream);
    for (size_t room; (room = rpc_stream_room(stream)) > 0;)
        rpc_stream_write(stream, stream->offset, zeros, room);
}

static void a_greedy_stream_goes_to_the_back_of_the_line(void **state)
{
    back_up_output();
    source.on_room = fill_output;
    for (int i = 0; i < 2; i++) {
        buf_fini(&peer.out);
        rpc_peer_drained(&peer);
    }
    assert_string_equal(buf_text(&events), "room2 room3 room2 ");
}

static void close_both(struct rpc_stream *stream)
{
    on_room(stream);
    rpc_stream_close(&source);
    rpc_stream_close(&other);
}

static void a_woken_stream_may_close_others(void **state)
{
    back_up_output();
    source.on_room = close_both;
    buf_fini(&peer.out);
    rpc_peer_drained(&peer);
    assert_string_equal(buf_text(&events), "room2 ");
}

static void data_beyond_credit_is_a_violation(void **state)
{
    assert_ok(feed_zeros(RPC_STREAM_WINDOW));
    expect_violation(feed_zeros(1), "beyond its credit");
}

static void offsets_only_go_forward(void **state)
{
    assert_ok(wire_feed(&peer, DATA, SINK, 0LL, "6162"));
    expect_violation(wire_feed(&peer, DATA, SINK, 1LL, "63"), "offset 1 after 2");
    rpc_notify(&peer, &rpc_method_stream_data,
               &(struct hutch_stream_data_params){SINK, UINT64_MAX, {"ab", 2}});
    buf_append(&peer.in, peer.out.data, peer.out.size);
    expect_violation(rpc_peer_dispatch(&peer, &failure), "after 2");
    sink.contiguous = true;
    expect_violation(wire_feed(&peer, DATA, SINK, 3LL, "63"), "offset 3 after 2");
}

static void a_stream_has_one_direction_and_one_end(void **state)
{
    expect_violation(wire_feed(&peer, DATA, SOURCE, 0LL, "61"), "against its direction");
    expect_violation(wire_feed(&peer, END, SOURCE), "from its receiver");
    expect_violation(wire_feed(&peer, CREDIT, SINK, 1ULL), "from its sender");
    assert_ok(wire_feed(&peer, END, SINK));
    expect_violation(wire_feed(&peer, DATA, SINK, 0LL, "61"), "after its end");
    expect_violation(wire_feed(&peer, END, SINK), "a second end");
}

static void streams_that_are_not_open_ignore_everything(void **state)
{
    assert_ok(wire_feed(&peer, DATA, UNOPENED, 0LL, "61"));
    assert_ok(wire_feed(&peer, CREDIT, UNOPENED, 1ULL));
    assert_ok(wire_feed(&peer, END, UNOPENED));

    rpc_peer_close(&peer, &failure);
    rpc_stream_write(&source, 0, "a", 1);
    rpc_stream_end(&source);
    assert_int_equal(rpc_stream_room(&source) + peer.out.size + events.size, 0);
    assert_refused(rpc_stream_open(&other, &peer, 0, &failure), HUTCH_ERR_UNAVAILABLE, "closed");
}

static void open_streams_are_distinct_and_limited(void **state)
{
    static struct rpc_stream more[RPC_STREAMS_MAX - 2];

    assert_refused(rpc_stream_open(&other, &peer, SINK, &failure), HUTCH_ERR_INVALID_ARGUMENT,
                   "in use");
    for (size_t i = 0; i < ARRAY_SIZE(more); i++)
        assert_ok(rpc_stream_open(&more[i], &peer, 0, &failure));
    assert_refused(rpc_stream_open(&other, &peer, 0, &failure), HUTCH_ERR_BUSY, "already open");
    rpc_stream_close(&sink);
    assert_ok(rpc_stream_open(&other, &peer, SINK, &failure));
}

int stream_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(data_arrives_with_its_offsets, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_sender_spends_credit_and_waits_for_more, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(small_grants_are_saved_up_unless_the_sender_is_dry, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(credit_does_not_overrule_a_backlog, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_greedy_stream_goes_to_the_back_of_the_line, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_woken_stream_may_close_others, set_up, tear_down),
        cmocka_unit_test_setup_teardown(data_beyond_credit_is_a_violation, set_up, tear_down),
        cmocka_unit_test_setup_teardown(offsets_only_go_forward, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_stream_has_one_direction_and_one_end, set_up, tear_down),
        cmocka_unit_test_setup_teardown(streams_that_are_not_open_ignore_everything, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(open_streams_are_distinct_and_limited, set_up, tear_down),
    };

    return cmocka_run_group_tests_name("stream", tests, NULL, NULL);
}
