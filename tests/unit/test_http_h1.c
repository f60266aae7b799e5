/* HTTP/1 on both sides, byte for byte. What the server has received is the judge. */
#include "http_rig.h"

#include "base/mem.h"
#include "base/text.h"

#define HOST "Host: a.test\r\n"
#define GET "GET / HTTP/1.1\r\n" HOST
#define POST "POST / HTTP/1.1\r\n" HOST
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define TO(host) "GET / HTTP/1.1\r\nHost: " host "\r\n\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define EMPTY OK "Content-Length: 0\r\n\r\n"
#define UPGRADE "Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
#define SWITCH "HTTP/1.1 101 Switching Protocols\r\n"

static const struct refusal {
    int status;
    const char *request, *allow, *deny;
    bool tls;
} refusals[] = {
    {403, TO("b.test")},
    {403, TO("c.test"), "a.test|c.test"},
    {403, TO("b.test"), "a.test|b.test", .tls = true},
    {403, TO("192.0.2.1"), "a.test|public", .tls = true},
    {403, TO("192.0.2.1")},
    {403, TO("a.test:8080"), "a.test|a.test:8080"},
    {403, TO("a.test"), "a.test", "192.0.2.1"},
    {403, TO("C.test."), "public", "c.test"},
    {403, TO("c.test"), "public|c.test"},
    {403, TO("192.0.2.9"), "public", "192.0.2.9"},
    {403, "GET /v2 HTTP/1.1\r\n" HOST "\r\n", "http://a.test/v1/"},
    {403, "GET http://a.test/v2 HTTP/1.1\r\n" HOST "\r\n", "http://a.test/v1/"},
    {403, "GET http://b.test/ HTTP/1.1\r\n" HOST "\r\n"},
    {403, "GET http://a.test/ HTTP/1.1\r\nHost: b.test\r\n\r\n", "a.test|b.test"},
    {403, "GET https://a.test/ HTTP/1.1\r\n" HOST "\r\n"},
    {400, "GET http://a.test@b.test/ HTTP/1.1\r\n" HOST "\r\n"},
    {400, "GET /#/../x HTTP/1.1\r\n" HOST "\r\n"},
    {400, "GET * HTTP/1.1\r\n" HOST "\r\n"},
    {400, TO("c.test.."), "public", "c.test"},
    {400, TO("a.test, b.test")},
    {400, TO("a.test:")},
    {400, TO("")},
    {400, GET HOST "\r\n"},
    {400, "GET / HTTP/1.1\r\n\r\n"},
    {400, "GET http://a.test/ HTTP/1.0\r\n\r\n"},
    {400, "GET / HTTP/2.0\r\n" HOST "\r\n"},
    {405, "CONNECT a.test:80 HTTP/1.1\r\n" HOST "\r\n"},
    {501, "get / HTTP/1.1\r\n" HOST "\r\n"},

    {400, POST "Content-Length: 5\r\n" CHUNKED "\r\n0\r\n\r\n"},
    {400, POST CHUNKED "Content-Length: 5\r\n\r\n0\r\n\r\n"},
    {400, POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx"},
    {400, POST "Content-Length: 1, 1\r\n\r\nx"},
    {400, POST "Content-Length: +1\r\n\r\nx"},
    {400, POST "Content-Length: 0x1\r\n\r\nx"},
    {400, POST "Content-Length: 18446744073709551615\r\n\r\nx"},
    {400, POST "Transfer-Encoding: gzip\r\n" CHUNKED "\r\n0\r\n\r\n"},
    {501, POST "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"},
    {400, "POST / HTTP/1.0\r\n" HOST CHUNKED "\r\n0\r\n\r\n"},
    {400, POST "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n"},
    {400, GET "X Y: 1\r\n\r\n"},
    {400, GET "X: 1\r\n 2\r\n\r\n"},
    {400, GET "X: 1\nY: 2\r\n\r\n"},
    {400, GET "X: 1\rY: 2\r\n\r\n"},
    {400, GET "X: \x01\r\n\r\n"},
    {400, GET "\n"},
    {400, "GET / HTTP/1.1\n" HOST "\r\n"},
    {400, POST CHUNKED "\r\n1\nx\r\n0\r\n\r\n"},
    {400, POST CHUNKED "\r\n1\r\nxyz0\r\n\r\n"},
    {400, POST CHUNKED "\r\n1;a\nb\r\nx\r\n0\r\n\r\n"},
    {400, POST CHUNKED "\r\n10000000000000001\r\nx\r\n0\r\n\r\n"},
    {400, POST CHUNKED "\r\n0\r\nX Y: 1\r\n\r\n"},
};

static const struct passage {
    const char *request, *received, *allow, *dialled;
} passages[] = {
    {GET "zz: 1\r\nEmpty:\r\nAa:\t 2 \r\n\r\n", GET "zz: 1\r\nEmpty: \r\nAa: 2\r\n\r\n"},
    {"GET / HTTP/1.0\r\nX: 1\r\nhOST: A.Test.:080\r\n\r\n",
     "GET / HTTP/1.1\r\nX: 1\r\nhOST: a.test:80\r\n\r\n"},
    {"GET HTTP://A.test?q HTTP/1.1\r\n" HOST "\r\n", "GET /?q HTTP/1.1\r\n" HOST "\r\n"},
    {"OPTIONS * HTTP/1.1\r\n" HOST "\r\n"},
    {GET "Forwarded: host=b\r\nX-Forwarded-Host: b\r\nx_forwarded_server: b\r\nX.Host: b\r\n"
         "X-Original-URL: /b\r\nX-Rewrite-URL: /b\r\nX_HTTP_Method_Override: PUT\r\n"
         "Transfer_Encoding: chunked\r\nContent_Length: 1\r\nX-Hostile: 1\r\n\r\n",
     GET "X-Hostile: 1\r\n\r\n"},
    {POST "Connection: host, content-length, X\r\nx: 1\r\nKeep-Alive: 1\r\nContent-Length: 01\r\n"
          "Proxy-Authorization: p\r\nExpect: y 100\r\n\r\nb",
     POST "Content-Length: 1\r\n\r\nb"},
    {GET "Connection: Upgrade\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n\r\n", GET "\r\n"},
    {GET "Connection: upgrade\r\nUpgrade: h2c, WebSocket\r\n\r\n", GET UPGRADE},
    {GET "TE: gzip, trailers\r\n\r\n", GET "TE: trailers\r\nConnection: TE\r\n\r\n"},
    {POST CHUNKED "\r\n001;a=b\r\nx\r\n0\r\nHost: b\r\nSum: 1\r\nX-Host: b\r\nCookie: c\r\n\r\n",
     POST CHUNKED "\r\n1\r\nx\r\n0\r\nSum: 1\r\n\r\n"},
    {GET "Content-Length: 1\r\n\r\nx", GET "Content-Length: 1\r\nConnection: close\r\n\r\nx"},
    {"DELETE / HTTP/1.1\r\n" HOST "Content-Length: 1\r\n\r\nx",
     "DELETE / HTTP/1.1\r\n" HOST "Content-Length: 1\r\nConnection: close\r\n\r\nx"},
    {TO("b.test"), NULL, "*.test", "b.test"},
    {TO("192.0.2.1"), NULL, "192.0.2.0/24", ""},
    {TO("[2001:db8::1]:80"), NULL, "192.0.2.0/24", ""},
    {TO("c.test"), NULL, "a.test|public", ""},
};

static const struct reply {
    const char *request, *sent, *received;
    bool reusable;
} replies[] = {
    {GET,
     "HTTP/1.1 200 So so\r\nAlt-Svc: h3=\":1\"\r\nConnection: x\r\nX: 1\r\nUpgrade: h2\r\n"
     "content-LENGTH: 1\r\n\r\nx",
     "HTTP/1.1 200 So so\r\ncontent-LENGTH: 1\r\n\r\nx", true},
    {"HEAD / HTTP/1.1\r\n" HOST, OK "Content-Length: 5\r\n\r\n", NULL, true},
    {GET, "HTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\n", NULL, true},
    {GET, "HTTP/1.1 204 None\r\n" CHUNKED "\r\n", "HTTP/1.1 204 None\r\n\r\n", true},
    {GET, "HTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" EMPTY, NULL, true},
    {GET, OK "Connection: close\r\nContent-Length: 0\r\n\r\n", EMPTY},
    {GET, EMPTY OK "Content-Length: 6\r\n\r\nforged", EMPTY},
    {"GET / HTTP/1.0\r\n" HOST, "HTTP/1.1 100 Go\r\n\r\n" OK CHUNKED "\r\n1\r\nx\r\n0\r\n\r\n",
     OK "Connection: close\r\n\r\nx"},
    {"GET / HTTP/1.0\r\nConnection: keep-alive\r\n" HOST, EMPTY,
     OK "Content-Length: 0\r\nConnection: keep-alive\r\n\r\n", true},
};

static void expect_status(int status, const char *about)
{
    auto_free char *line = mem_printf("HTTP/1.1 %d ", status);

    if (!text_starts(rig_text(rig.guest), line))
        fail_msg("no %d for:\n%.300s\nbut:\n%s", status, about, rig_text(rig.guest));
}

/* Opens a flow, sends the request, and returns the server that was dialled for it. */
static struct conn *ask(const char *request)
{
    rig_open();
    rig_send(rig.guest, request);
    return rig.servers[0];
}

static void a_refused_request_dials_nothing(void **state)
{
    for (const struct refusal *row = refusals; row < refusals + ARRAY_SIZE(refusals); row++) {
        rig = (struct rig){row->allow, row->deny, row->tls};
        ask(row->request);
        expect_status(row->status, row->request);
        assert_int_equal(rig.dials, 0);
        assert_int_equal(rig.denials, 1);
        assert_int_equal(rig.ended, row->status != 403);
        rig_teardown(state);
    }
}

static void nor_does_it_pass_a_byte_at_a_time(void **state)
{
    for (const struct refusal *row = refusals; row < refusals + ARRAY_SIZE(refusals); row++) {
        rig = (struct rig){row->allow, row->deny, row->tls, .read_max = 1};
        /* A bad chunk comes to light after the head has gone. */
        if (ask(row->request))
            assert_true(rig.servers[0]->reset && !strstr(rig_text(rig.servers[0]), "\n0\r\n"));
        expect_status(row->status, row->request);
        rig_teardown(state);
    }
}

static void a_request_is_written_anew(void **state)
{
    for (size_t i = 0; i < 2 * ARRAY_SIZE(passages); i++) {
        const struct passage *row = &passages[i / 2];

        rig = (struct rig){row->allow, .read_max = i % 2};
        assert_string_equal(rig_text(ask(row->request)), row->received ?: row->request);
        assert_string_equal(rig.servers[0]->name ?: "", row->dialled ?: "a.test");
        rig_teardown(state);
    }
}

static void and_so_is_a_response(void **state)
{
    for (size_t i = 0; i < 2 * ARRAY_SIZE(replies); i++) {
        const struct reply *row = &replies[i / 2];
        auto_free char *request = mem_printf("%s\r\n", row->request);

        rig.read_max = i % 2;
        rig_send(ask(request), row->sent);
        assert_string_equal(rig_text(rig.guest), row->received ?: row->sent);
        assert_int_equal(rig.servers[0]->closed, !row->reusable);
        rig_teardown(state);
    }
}

static void a_malformed_response_is_a_502(void **state)
{
    static const char *const responses[] = {
        "SSH-2.0\r\n",
        OK "Content-Length: 1\r\n" CHUNKED "\r\n",
        OK "Transfer-Encoding: gzip\r\n\r\n",
        OK "X: 1\r\n 2\r\n\r\n",
        "HTTP/1.1 099 Odd\r\n\r\n",
        "HTTP/1.1 200 \x1b\r\n\r\n",
        SWITCH UPGRADE,
    };

    for (size_t i = 0; i < ARRAY_SIZE(responses); i++) {
        rig_send(ask(GET "\r\n"), responses[i]);
        expect_status(502, responses[i]);
        assert_true(rig.servers[0]->closed);
        rig_teardown(state);
    }
}

static void a_refusal_says_what_and_why(void **state)
{
    rig = (struct rig){"*.test", "b.test"};
    ask("PUT /x?secret HTTP/1.1\r\nHost: B.test\r\n\r\n");
    assert_contains(rig_text(rig.guest), "\r\nContent-Type: text/plain");
    assert_contains(rig_text(rig.guest), "\r\n\r\nhutch: blocked a request to b.test: ");
    assert_contains(rig_text(rig.guest), "(rule: b.test)\n");
    assert_contains(buf_text(&rig.denial), "b.test|PUT /x|b.test|");
    rig_send(rig.guest, TO("\xc2\x9b\xff"));
    assert_contains(rig_text(rig.guest), "to \\xc2\\x9b\\xff: ");
}

static void heads_are_bounded(void **state)
{
    static const char *const shapes[][2] = {
        {GET "X: ", "xxxxxxxx"}, {"GET /", "xxxxxxxx"}, {POST CHUNKED "\r\n1;", "xxxxxxxx"}};

    for (size_t i = 0; i <= ARRAY_SIZE(shapes); i++) {
        bool many = i == ARRAY_SIZE(shapes);
        auto_buf struct buf request = {0};

        buf_printf(&request, "%s", many ? GET : shapes[i][0]);
        while (request.size < (many ? 2 * KiB : 65 * KiB))
            buf_printf(&request, "%s", many ? "X: 1\r\n" : shapes[i][1]);
        ask(buf_text(&request));
        expect_status(431, buf_text(&request));
        rig_teardown(state);
    }
}

static void the_largest_head_passes(void **state)
{
    for (int over = 0; over < 2; over++) {
        int padding = 64 * 1024 - (int)strlen(GET "X: \r\n\r\n") + over;
        auto_free char *wide = mem_printf(GET "X: %0*d\r\n\r\n", padding, 0);
        auto_buf struct buf many = {0};

        buf_printf(&many, GET);
        for (int fields = 1; fields < 256 + over; fields++)
            buf_printf(&many, "X: 1\r\n");
        buf_printf(&many, "\r\n");
        for (int i = 0; i < 2; i++) {
            const char *request = i ? wide : buf_text(&many);
            struct conn *server = ask(request);

            if (over)
                expect_status(431, request);
            else
                assert_string_equal(rig_text(server), request);
            rig_teardown(state);
        }
    }
}

static void every_pipelined_request_is_judged(void **state)
{
    struct conn *server = ask(GET "\r\n" TO("b.test") POST "Content-Length: 0\r\n\r\n");

    rig_send(server, EMPTY);
    rig_send(server, EMPTY);
    assert_string_equal(rig_text(server), GET "\r\n" POST "Content-Length: 0\r\n\r\n");
    assert_contains(rig_text(rig.guest), EMPTY "HTTP/1.1 403 ");
    assert_contains(rig_text(rig.guest), "it\n" EMPTY);
    assert_int_equal(rig.dials, 1);
}

static void each_name_has_its_own_server(void **state)
{
    rig.allow = "*.test";
    rig_send(ask(GET "\r\n" TO("b.test")), EMPTY);
    assert_string_equal(rig_text(rig.servers[0]), GET "\r\n");
    assert_string_equal(rig_text(rig.servers[1]), TO("b.test"));
}

static void a_guest_that_does_not_read_is_not_read(void **state)
{
    rig_open();
    rig.guest->room = 0;
    for (size_t i = 0; i < 10000; i++)
        buf_printf(&rig.guest->to_gate, "HEAD / HTTP/1.1\r\nHost: b.test\r\n\r\n");
    rig_settle();
    assert_in_range(rig_held(), 1, 128 * KiB);
    rig.guest->room = SIZE_MAX;
    rig_settle();
    assert_int_equal(rig.denials, 10000);
}

static void only_the_end_of_a_connection_in_good_order_ends_a_body(void **state)
{
    for (int broken = 0; broken < 2; broken++) {
        rig_send(ask(GET "\r\n"), "HTTP/1.0 200 OK\r\n\r\nx");
        *(broken ? &rig.servers[0]->broken : &rig.servers[0]->eof) = true;
        rig_settle();
        assert_string_equal(rig_text(rig.guest), broken ? OK CHUNKED "\r\n1\r\nx\r\n"
                                                        : OK CHUNKED "\r\n1\r\nx\r\n0\r\n\r\n");
        assert_int_equal(rig.ended, broken);
        rig_teardown(state);
    }
    rig_send(ask("GET / HTTP/1.0\r\n" HOST "\r\n"), OK CHUNKED "\r\n1\r\nx\r\n");
    rig_hang_up(rig.servers[0]);
    assert_true(rig.guest->reset);
}

static void a_websocket_opens_with_a_101(void **state)
{
    struct conn *server = ask(GET UPGRADE "early");

    assert_string_equal(rig_text(server), GET UPGRADE);
    rig_send(server, SWITCH UPGRADE "hello");
    rig_send(rig.guest, " late");
    rig_hang_up(rig.guest);
    assert_string_equal(rig_text(server), GET UPGRADE "early late");
    assert_true(server->finished && !rig_expire());
    rig_send(server, " bye");
    rig_hang_up(server);
    assert_string_equal(rig_text(rig.guest), SWITCH UPGRADE "hello bye");
    assert_true(rig.ended && !rig.guest->reset && !server->reset);
}

static void and_with_nothing_else(void **state)
{
    static const char *const answers[] = {EMPTY, OK "Content-Length: 0\r\n" UPGRADE, SWITCH "\r\n",
                                          SWITCH "Upgrade: h2c\r\nConnection: upgrade\r\n\r\n"};

    for (size_t i = 0; i < ARRAY_SIZE(answers); i++) {
        rig_send(ask(GET UPGRADE TO("b.test")), answers[i]);
        assert_string_equal(rig_text(rig.servers[0]), GET UPGRADE);
        assert_int_equal(rig.denials, 1);
        rig_teardown(state);
    }
}

static void a_websocket_asks_for_http_1_and_can_be_revoked(void **state)
{
    rig = (struct rig){.tls = true, .server_h2 = true};
    rig_send(ask(GET UPGRADE), SWITCH UPGRADE);
    assert_string_equal(rig_text(rig.guest), SWITCH UPGRADE);
    rig_review("https://a.test/other", NULL);
    assert_true(rig.guest->reset && rig.servers[0]->reset);
}

static void an_upload_goes_on_after_an_early_answer(void **state)
{
    rig_send(ask(POST "Content-Length: 2\r\n\r\n"), EMPTY);
    rig_send(rig.guest, "xy" GET "\r\n");
    assert_string_equal(rig_text(rig.servers[0]), POST "Content-Length: 2\r\n\r\nxy");
    assert_contains(rig_text(rig.guest), "Connection: close");
    assert_true(rig.ended);
}

static void a_request_ends_with_the_rule_that_it_was_dialled_under(void **state)
{
    rig.allow = "192.0.2.0/24";
    ask(GET "\r\n");
    rig_review("a.test", NULL);
    expect_status(403, "a request by address");
    assert_true(rig.servers[0]->reset);
}

static void only_a_head_has_a_deadline(void **state)
{
    ask("");
    assert_true(rig_expire() && rig.ended);
    rig_teardown(state);

    ask(POST "Content-Length: 1\r\n\r\n");
    assert_false(rig_expire());
    rig_send(rig.guest, "x");
    rig_send(rig.servers[0], EMPTY);
    assert_false(rig_expire());
    rig_send(rig.guest, "G");
    assert_true(rig_expire() && rig.ended);
}

static void a_guest_may_stop_sending_before_its_answer(void **state)
{
    ask(GET "\r\n");
    rig_hang_up(rig.guest);
    rig_send(rig.servers[0], EMPTY);
    assert_string_equal(rig_text(rig.guest), EMPTY);
    assert_true(rig.ended && !rig.guest->reset);
}

static void a_failed_dial_is_explained(void **state)
{
    static const int statuses[][2] = {
        {HUTCH_ERR_PERMISSION_DENIED, 403}, {HUTCH_ERR_BUSY, 503}, {HUTCH_ERR_TIMEOUT, 502}};

    for (size_t i = 0; i < ARRAY_SIZE(statuses); i++) {
        rig.fails = statuses[i][0];
        ask(GET "\r\n");
        expect_status(statuses[i][1], "a dial");
        assert_contains(rig_text(rig.guest), "the dial failed\n");
        rig_teardown(state);
    }
}

static void mutate(struct buf *text, uint64_t *seed)
{
    static const char bytes[] = "\r\n\t :;,0159abf/@.\0\x80";

    for (size_t left = roll(seed, 4); left > 0; left--)
        text->data[roll(seed, text->size)] = (uint8_t)bytes[roll(seed, sizeof(bytes) - 1)];
}

/* The servers are peers here, which fail the test if they cannot parse what they get. */
static void no_mutation_reaches_another_host(void **state)
{
    size_t served = 0;
    uint64_t seed = 1;

    for (int round = 0; round < 2000; round++) {
        rig.read_max = roll(&seed, 40);
        rig_open();
        rig.peers = true;
        buf_printf(&rig.guest->to_gate, "%s%s" TO("b.test"), passages[roll(&seed, 7)].request,
                   refusals[roll(&seed, ARRAY_SIZE(refusals))].request);
        mutate(&rig.guest->to_gate, &seed);
        rig_settle();
        for (size_t i = 0; i < rig.server_count; i++) {
            struct conn *server = rig.servers[i];

            for (size_t j = 0; j < server->call_count; j++, served++) {
                assert_non_null(strcasestr(buf_text(&server->calls[j].head), "\nHost: a.test"));
                assert_null(strcasestr(buf_text(&server->calls[j].head), "\nHost: b"));
                buf_printf(&server->to_gate, "%s", replies[roll(&seed, ARRAY_SIZE(replies))].sent);
                mutate(&server->to_gate, &seed);
                rig_settle();
            }
        }
        rig_teardown(state);
    }
    assert_in_range(served, 500, 6000);
}

int http_h1_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(a_refused_request_dials_nothing),
        rig_test(nor_does_it_pass_a_byte_at_a_time),
        rig_test(a_request_is_written_anew),
        rig_test(and_so_is_a_response),
        rig_test(a_malformed_response_is_a_502),
        rig_test(a_refusal_says_what_and_why),
        rig_test(heads_are_bounded),
        rig_test(the_largest_head_passes),
        rig_test(every_pipelined_request_is_judged),
        rig_test(each_name_has_its_own_server),
        rig_test(a_guest_that_does_not_read_is_not_read),
        rig_test(only_the_end_of_a_connection_in_good_order_ends_a_body),
        rig_test(a_websocket_opens_with_a_101),
        rig_test(and_with_nothing_else),
        rig_test(a_websocket_asks_for_http_1_and_can_be_revoked),
        rig_test(an_upload_goes_on_after_an_early_answer),
        rig_test(a_request_ends_with_the_rule_that_it_was_dialled_under),
        rig_test(only_a_head_has_a_deadline),
        rig_test(a_guest_may_stop_sending_before_its_answer),
        rig_test(a_failed_dial_is_explained),
        rig_test(no_mutation_reaches_another_host),
    };

    return cmocka_run_group_tests_name("http_h1", tests, NULL, NULL);
}
