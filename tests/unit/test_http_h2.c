/* What only HTTP/2 can say, and its floods. */
#include "http_rig.h"

#include "base/mem.h"
#include "base/text.h"

#define START(method, path) ":method: " method "\n:scheme: https\n:path: " path "\n"
#define GET START("GET", "/") ":authority: a.test\n"
#define POST START("POST", "/") ":authority: a.test\n"

static void open_flow(bool server_h2)
{
    rig.tls = rig.guest_h2 = rig.peers = true;
    rig.server_h2 = server_h2;
    rig_open();
}

static void ask_many(size_t count)
{
    while (count-- > 0)
        peer_request("GET", "/", "", true);
    rig_settle();
}

static void send_frame(uint8_t type, uint8_t flags, uint8_t stream)
{
    buf_append(&rig.guest->to_gate, (uint8_t[]){0, 0, 0, type, flags, 0, 0, 0, stream}, 9);
    rig_settle();
}

static void a_refused_stream_dials_nothing(void **state)
{
    /* Without a status, it is nghttp2 that objects, with a reset. */
    static const char *const rows[][2] = {
        {"403", START("GET", "/") ":authority: b.test\n"},
        {"403", GET "host: b.test\n"},
        {"403", START("GET", "/") ":authority: b.test\nhost: a.test\n"},
        {"403", ":method: GET\n:scheme: http\n:path: /\n:authority: a.test\n"},
        {"400", START("GET", "/") ":authority: b.test@a.test\n"},
        {"400", GET "x: 1\rhost:b.test\n"},
        {"400", GET "x y: 1\n"},
        {"405", ":method: CONNECT\n:authority: a.test:443\n"},
        {"501", START("delete", "/") ":authority: a.test\n"},
        {NULL, START("CONNECT", "/") ":authority: a.test\n:protocol: websocket\n"},
        {NULL, START("GET /x", "/") ":authority: a.test\n"},
        {NULL, START("GET", "/ ") ":authority: a.test\n"},
        {NULL, START("GET", "/") ":authority: a.test \n"},
        {NULL, START("GET", "/ HTTP/1.1") ":authority: a.test\n"},
        {NULL, START("GET", "https://b.test/") ":authority: a.test\n"},
        {NULL, START("GET", "/")},
        {NULL, GET ":authority: b.test\n"},
        {NULL, POST "transfer-encoding: chunked\n"},
        {NULL, POST "content-length: 5\n"},
    };

    rig.allow = "*.test";
    open_flow(false);
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct call *asked = peer_request(NULL, NULL, rows[i][1], true);
        const char *status = rows[i][0];

        rig_settle();
        /* Debian 13's nghttp2 also objects to a user's name, and Debian 12's does not. */
        if (asked->reset && strchr(rows[i][1], '@'))
            status = NULL;
        if (status ? !text_starts(buf_text(&asked->head), status) : !asked->reset)
            fail_msg("%s\nwas answered with:\n%s", rows[i][1], buf_text(&asked->head));
        assert_int_equal(rig.dials, 0);
        assert_int_equal(rig.denials, i + 1);
        assert_false(rig_expire());
    }
    ask_many(1);
    assert_int_equal(rig.dials, 1);
}

static void a_body_must_be_as_long_as_it_said(void **state)
{
    for (size_t more = 0; more < 2; more++) {
        struct call *asked;

        open_flow(false);
        asked = peer_request("POST", "/", "content-length: 2\n", false);
        peer_write(rig.guest, asked, "ab", 1 + more);
        rig_settle();
        peer_write(rig.guest, asked, "c", more);
        peer_end(rig.guest, asked, "");
        rig_settle();
        assert_true(asked->reset && rig.denials == 1);
        assert_true(rig.servers[0]->reset && !rig.servers[0]->calls[0].ended);
        rig_teardown(state);
    }
}

static void a_server_that_answered_early_is_not_asked_again(void **state)
{
    struct call *asked;

    open_flow(false);
    asked = peer_request("POST", "/", "", false);
    rig_settle();
    peer_respond(rig.servers[0], &rig.servers[0]->calls[0], 200, "", true);
    rig_settle();
    peer_end(rig.guest, asked, "");
    rig_settle();
    assert_true(rig.servers[0]->calls[0].ended && rig.servers[0]->closed);
}

static void cookies_are_joined(void **state)
{
    open_flow(false);
    peer_request("POST", "/", "cookie: a=1\nx: 1\ncookie: b=2\n", true);
    rig_settle();
    assert_string_equal(buf_text(&rig.servers[0]->calls[0].head),
                        "POST /\nHost: a.test\ncookie: a=1; b=2\nx: 1\nContent-Length: 0\n");
}

static void blanks_around_a_value_are_dropped(void **state)
{
    struct call *asked;

    open_flow(true);
    asked = peer_request("GET", "/", "x:  1 \n", true);
    rig_settle();
    require(rig.server_count == 1);
    assert_contains(buf_text(&rig.servers[0]->calls[0].head), "\nx: 1\n");
    peer_respond(rig.servers[0], &rig.servers[0]->calls[0], 200, "y: a; \n", true);
    rig_settle();
    assert_string_equal(buf_text(&asked->head), "200\ny: a;\n");
}

static void it_may_be_spoken_in_the_clear(void **state)
{
    struct call *asked;

    rig = (struct rig){.guest_h2 = true, .server_h2 = true, .peers = true, .read_max = 1};
    rig_open();
    asked = peer_request("POST", "/rpc", "", true);
    rig_settle();
    peer_respond(rig.servers[0], &rig.servers[0]->calls[0], 200, "grpc-status: 5\n", true);
    rig_settle();
    assert_string_equal(buf_text(&asked->head), "200\ngrpc-status: 5\n");
    assert_true(asked->ended);
}

static void a_head_is_bounded(void **state)
{
    auto_free char *field = mem_printf("x: %040000d\ny: %040000d\n", 0, 0);
    struct call *asked;

    open_flow(false);
    asked = peer_request("GET", "/", field, true);
    rig_settle();
    assert_contains(buf_text(&asked->head), "431\n");
}

static void and_has_a_deadline(void **state)
{
    open_flow(false);
    rig_settle();
    assert_false(rig_expire());
    send_frame(NGHTTP2_HEADERS, 0, 1);
    assert_true(rig_expire() && rig.ended);
}

static void continuations_are_bounded(void **state)
{
    open_flow(false);
    rig_settle();
    send_frame(NGHTTP2_HEADERS, 0, 1);
    for (int i = 0; i < 9; i++) {
        assert_false(rig.ended);
        send_frame(NGHTTP2_CONTINUATION, 0, 1);
    }
    assert_true(rig.ended);
}

static void resets_are_bounded(void **state)
{
    open_flow(true);
    /* Streams that the gate has to reset count as much as those that the guest does. */
    for (int i = 0; i < 600 && !rig.ended; i++) {
        peer_request("GET", "/", "connection: close\n", true);
        rig_settle();
    }
    assert_true(rig.ended);
    assert_int_equal(rig.denials, 501);
}

static void streams_are_bounded(void **state)
{
    open_flow(false);
    ask_many(120);
    assert_int_equal(rig.server_count, 100);
    assert_true(rig.guest->calls[100].reset && !rig.guest->calls[99].reset);
}

static void idle_servers_are_closed(void **state)
{
    open_flow(false);
    ask_many(3);
    require(rig.server_count == 3);
    for (size_t i = 0; i < 3; i++)
        peer_respond(rig.servers[i], &rig.servers[i]->calls[0], 200, "", true);
    rig_settle();
    rig_idle(59);
    assert_false(rig.servers[0]->closed || rig.servers[1]->closed || rig.servers[2]->closed);

    ask_many(1);
    rig_idle(60);
    assert_true(rig.servers[0]->call_count == 2 && !rig.servers[0]->closed);
    assert_true(rig.servers[1]->closed && rig.servers[2]->closed && !rig.ended);
    ask_many(1);
    assert_int_equal(rig.server_count, 4);
}

static void a_servers_limit_is_kept(void **state)
{
    rig.streams_max = 2;
    open_flow(true);
    ask_many(5);
    assert_int_equal(rig.server_count, 3);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(rig.servers[i]->call_count, i < 2 ? 2 : 1);
}

static void what_a_goaway_leaves_out_is_sent_again(void **state)
{
    static const uint8_t goaway[] = {0, 0, 8, NGHTTP2_GOAWAY, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0,
                                     0, 0, 0};
    struct call *asked;

    open_flow(true);
    ask_many(1);
    asked = peer_request("POST", "/", "", false);
    peer_write(rig.guest, asked, "one ", 4);
    rig_settle();
    buf_append(&rig.servers[0]->to_gate, goaway, sizeof(goaway));
    peer_write(rig.guest, asked, "two", 3);
    rig_settle();
    require(rig.server_count == 2);
    assert_string_equal(buf_text(&rig.servers[1]->calls[0].body), "one two");

    peer_respond(rig.servers[0], &rig.servers[0]->calls[0], 200, "", true);
    rig_settle();
    assert_true(rig.guest->calls[0].ended && rig.servers[0]->closed);
}

static void one_streams_end_is_not_anothers(void **state)
{
    struct call *revoked, *cancelled, *kept;
    struct conn *server;

    open_flow(true);
    revoked = peer_request("GET", "/a", "", true);
    cancelled = peer_request("GET", "/b", "", true);
    kept = peer_request("GET", "/b", "", true);
    rig_settle();
    server = rig.servers[0];
    nghttp2_submit_rst_stream(rig.guest->ng, 0, cancelled->id, NGHTTP2_CANCEL);
    rig_review("https://a.test/b", NULL);
    peer_respond(server, &server->calls[2], 200, "", true);
    rig_settle();
    assert_true(server->calls[0].reset && server->calls[1].reset && kept->ended);
    assert_contains(buf_text(&revoked->head), "403\n");
}

static void garble(struct conn *conn, uint64_t *seed)
{
    peer_run(conn);
    for (size_t left = roll(seed, 3); left > 0 && conn->to_gate.size > 0; left--)
        conn->to_gate.data[roll(seed, conn->to_gate.size)] ^= (uint8_t)(1 << roll(seed, 8));
    peer_detach(conn); /* it no longer knows what it has said */
    rig_settle();
}

static void no_mutation_reaches_another_host(void **state)
{
    size_t served = 0;
    uint64_t seed = 1;

    for (int round = 0; round < 600; round++) {
        struct call *asked;

        rig.read_max = roll(&seed, 40);
        open_flow(round % 2);
        rig_settle();
        peer_request(NULL, NULL, START("GET", "/") ":authority: b.test\n", true);
        asked = peer_request("POST", "/", "cookie: a\ncookie: b\n", false);
        peer_write(rig.guest, asked, "body", 4);
        peer_end(rig.guest, asked, "sum: 1\n");
        garble(rig.guest, &seed);
        for (size_t i = 0; i < rig.server_count; i++) {
            struct conn *server = rig.servers[i];

            for (struct call *got = server->calls; got < server->calls + server->call_count;
                 got++) {
                assert_contains(buf_text(&got->head), "\nHost: a.test\n");
                peer_respond(server, got, 200, "x: 1\n", false);
                peer_write(server, got, "body", 4);
                peer_end(server, got, "sum: 1\n");
                served++;
            }
            garble(server, &seed);
        }
        rig_teardown(state);
    }
    assert_in_range(served, 150, 1200);
}

int http_h2_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(a_refused_stream_dials_nothing),
        rig_test(a_body_must_be_as_long_as_it_said),
        rig_test(a_server_that_answered_early_is_not_asked_again),
        rig_test(cookies_are_joined),
        rig_test(blanks_around_a_value_are_dropped),
        rig_test(it_may_be_spoken_in_the_clear),
        rig_test(a_head_is_bounded),
        rig_test(and_has_a_deadline),
        rig_test(continuations_are_bounded),
        rig_test(resets_are_bounded),
        rig_test(streams_are_bounded),
        rig_test(idle_servers_are_closed),
        rig_test(a_servers_limit_is_kept),
        rig_test(what_a_goaway_leaves_out_is_sent_again),
        rig_test(one_streams_end_is_not_anothers),
        rig_test(no_mutation_reaches_another_host),
    };

    return cmocka_run_group_tests_name("http_h2", tests, NULL, NULL);
}
