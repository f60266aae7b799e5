/* What must hold whichever version each side speaks. Every test runs for all four pairings. */
#include "http_rig.h"

#include "base/mem.h"

#define BULK_SIZE (3 * MiB)

static struct conn *server;

static int set_up(void **state)
{
    const char *pairing = *state;

    rig = (struct rig){
        .tls = true, .guest_h2 = pairing[0] == '2', .server_h2 = pairing[1] == '2', .peers = true};
    rig_open();
    return 0;
}

/* The last request to have reached the newest server. */
static struct call *arrival(void)
{
    rig_settle();
    require(rig.server_count > 0);
    server = rig.servers[rig.server_count - 1];
    require(server->call_count > 0);
    return &server->calls[server->call_count - 1];
}

static void serve_one(void)
{
    struct call *asked = peer_request("GET", "/", "", true), *got = arrival();

    peer_respond(server, got, 200, "", true);
    rig_settle();
    assert_true(asked->ended);
}

static void say(struct conn *conn, struct call *call, const char *text)
{
    peer_write(conn, call, text, strlen(text));
    rig_settle();
}

static void streams_run_both_ways_at_once(void **state)
{
    struct call *asked = peer_request("POST", "/rpc?x", "te: trailers\n", false), *got;

    rig.read_max = 1;
    got = arrival();
    assert_contains(buf_text(&got->head), "POST /rpc?x\nHost: a.test\nte: trailers\n");
    peer_respond(server, got, 200, "alt-svc: clear\nx: 1\n", false);
    rig_settle();
    assert_contains(buf_text(&asked->head), "200\nx: 1\n");
    say(rig.guest, asked, "ping");
    assert_string_equal(buf_text(&got->body), "ping");
    say(server, got, "pong");
    assert_string_equal(buf_text(&asked->body), "pong");
    assert_false(rig_expire());

    peer_end(rig.guest, asked, "x-forwarded-host: b.test\nsum: 1\n");
    rig_settle();
    assert_string_equal(buf_text(&got->trailers), "sum: 1\n");
    assert_true(got->ended && !asked->ended);
    peer_end(server, got, "alt-svc: clear\ngrpc-status: 0\n");
    rig_settle();
    assert_string_equal(buf_text(&asked->trailers), "grpc-status: 0\n");
    assert_true(asked->ended);
}

static void continue_is_the_servers_to_say(void **state)
{
    struct call *asked =
        peer_request("PUT", "/", "expect: 100-continue\ncontent-length: 2\n", false);
    struct call *got = arrival();

    assert_contains(buf_text(&got->head), "expect: 100-continue\n");
    assert_int_equal(asked->head.size, 0);
    peer_respond(server, got, 100, "", true);
    rig_settle();
    assert_string_equal(buf_text(&asked->head), "100\n");
    peer_write(rig.guest, asked, "ab", 2);
    peer_end(rig.guest, asked, "");
    assert_true(arrival()->ended);
    assert_string_equal(buf_text(&got->body), "ab");
    peer_respond(server, got, 201, "", true);
    rig_settle();
    assert_contains(buf_text(&asked->head), "100\n201\n");
    assert_true(asked->ended);
}

static void pour(struct conn *from, struct call *sent, struct conn *to, const struct call *got)
{
    auto_free uint32_t *bulk = mem_zalloc(BULK_SIZE);

    for (uint32_t i = 0; i < BULK_SIZE / sizeof(*bulk); i++)
        bulk[i] = i;
    to->stalled = true;
    peer_write(from, sent, bulk, BULK_SIZE);
    peer_end(from, sent, "");
    rig_settle();
    assert_in_range(rig_held(), 1, 1536 * KiB);
    to->stalled = false;
    rig_settle();
    assert_true(got->ended && got->body.size == BULK_SIZE);
    assert_true(memcmp(got->body.data, bulk, BULK_SIZE) == 0);
}

static void a_slow_reader_holds_the_writer_back(void **state)
{
    for (int sized = 0; sized < 2; sized++) {
        const char *fields = sized ? "content-length: 3145728\n" : "";
        struct call *asked = peer_request("POST", "/", fields, false), *got = arrival();

        pour(rig.guest, asked, server, got);
        peer_respond(server, got, 200, fields, false);
        pour(server, got, rig.guest, asked);
    }
    assert_int_equal(rig.dials, 1);
}

static void a_cut_response_arrives_cut(void **state)
{
    struct call *asked = peer_request("GET", "/", "", true), *got = arrival();

    peer_respond(server, got, 200, "", false);
    peer_write(server, got, "half", 4);
    peer_run(server);
    rig_hang_up(server);
    assert_string_equal(buf_text(&asked->body), "half");
    assert_true(!asked->ended && (rig.guest_h2 ? asked->reset : rig.ended));
}

static void and_so_does_a_cut_request(void **state)
{
    struct call *asked = peer_request("POST", "/", "", false), *got = arrival();

    say(rig.guest, asked, "half");
    rig_hang_up(rig.guest);
    assert_true(!got->ended && server->closed && rig.ended);
}

static void an_early_answer_reaches_a_guest_that_is_still_sending(void **state)
{
    struct call *asked = peer_request("POST", "/", "", false), *got = arrival();

    peer_respond(server, got, 413, "", true);
    peer_run(server);
    server->broken = true;
    say(rig.guest, asked, "more");
    assert_contains(buf_text(&asked->head), "413\n");
    assert_true(asked->ended && (rig.guest_h2 ? asked->reset : rig.ended) && !rig.guest->reset);
}

static struct call *lose_a_request(const char *method)
{
    struct call *asked;

    serve_one();
    asked = peer_request(method, "/again", "", false);
    peer_write(rig.guest, asked, "body", 4);
    peer_end(rig.guest, asked, "");
    assert_true(arrival()->ended && rig.dials == 1);
    rig_hang_up(server);
    return asked;
}

static void a_stale_connection_is_replaced(void **state)
{
    struct call *asked = lose_a_request("PUT");

    assert_int_equal(rig.dials, 2);
    assert_string_equal(buf_text(&arrival()->body), "body");
    rig_hang_up(server);
    assert_contains(buf_text(&asked->head), "502\n");
}

static void but_a_post_is_never_sent_twice(void **state)
{
    assert_contains(buf_text(&lose_a_request("POST")->head), "502\n");
    assert_int_equal(rig.dials, 1);
}

static void new_rules_end_what_they_refuse(void **state)
{
    struct call *asked = peer_request("GET", "/events", "", true), *got = arrival();

    peer_respond(server, got, 200, "", false);
    say(server, got, "1");
    rig_review("https://a.test/events", NULL);
    say(server, got, "2");
    rig_review("https://a.test/other", NULL);
    say(server, got, "3");
    assert_string_equal(buf_text(&asked->body), "12");
    assert_true(!asked->ended && (rig.guest_h2 ? asked->reset : rig.guest->reset));
    assert_true(got->reset || server->closed);
}

static void and_idle_connections_too(void **state)
{
    serve_one();
    rig_review("a.test|b.test", NULL);
    assert_false(rig.ended || server->closed);
    rig_review("b.test", NULL);
    assert_true(rig.ended && server->reset);
}

int http_pairs_tests(void)
{
#define PAIRING(test, pairing)                                                                     \
    {                                                                                              \
#test " " pairing, test, set_up, rig_teardown, pairing                                     \
    }
#define PAIRINGS(test)                                                                             \
    PAIRING(test, "11"), PAIRING(test, "12"), PAIRING(test, "21"), PAIRING(test, "22")
    const struct CMUnitTest tests[] = {
        PAIRINGS(streams_run_both_ways_at_once),
        PAIRINGS(continue_is_the_servers_to_say),
        PAIRINGS(a_slow_reader_holds_the_writer_back),
        PAIRINGS(a_cut_response_arrives_cut),
        PAIRINGS(and_so_does_a_cut_request),
        PAIRINGS(an_early_answer_reaches_a_guest_that_is_still_sending),
        PAIRINGS(a_stale_connection_is_replaced),
        PAIRINGS(but_a_post_is_never_sent_twice),
        PAIRINGS(new_rules_end_what_they_refuse),
        PAIRINGS(and_idle_connections_too),
    };

    return cmocka_run_group_tests_name("http_pairs", tests, NULL, NULL);
}
