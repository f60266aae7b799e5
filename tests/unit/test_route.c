/* What a gate makes of a flow's first bytes, and what it lets a `tls://` server see of the rest. */
#include "unit.h"

#include "gate/conn_setup.h"
#include "gate/flow.h"
#include "gate/relay.h"

#include <openssl/sha.h>
#include <sys/socket.h>

#define ADDRESS 0xc6336401 /* 198.51.100.1 */

#define STRINGS(...)                                                                               \
    ((struct hutch_strings){(const char *[]){__VA_ARGS__},                                         \
                            ARRAY_SIZE(((const char *[]){__VA_ARGS__}))})
#define NONE ((struct hutch_strings){0})

static struct flow flow;

static void set_rules(struct hutch_strings allow, struct hutch_strings deny)
{
    policy_free(gate.policy);
    gate.policy = policy_parse(allow, deny, &failure);
    require(gate.policy);
}

/* A real client's first flight, with enough protocols on offer to make it over 2 KB. */
static struct buf make_hello(const char *sni, long record_size)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *ssl = SSL_new(context);
    BIO *sent = BIO_new(BIO_s_mem());
    uint8_t protocols[20 * 101];
    struct buf hello = {0};
    char *data;
    long size;

    memset(protocols, 100, sizeof protocols);
    SSL_set_alpn_protos(ssl, protocols, sizeof protocols);
    SSL_set_max_send_fragment(ssl, record_size);
    SSL_set_tlsext_host_name(ssl, sni);
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), sent);
    SSL_connect(ssl);
    size = BIO_get_mem_data(sent, &data);
    require(size > 2048);
    buf_append(&hello, data, (size_t)size);
    SSL_free(ssl);
    SSL_CTX_free(context);
    return hello;
}

static void a_hello_is_whole_only_at_its_last_byte(void **state)
{
    auto_buf struct buf bytes = make_hello("A.Example.", 512);
    size_t size = bytes.size;
    struct hello hello;

    for (size_t part = 0; part < size; part++)
        assert_int_equal(hello_parse(bytes.data, part, &hello), HELLO_PARTIAL);
    buf_printf(&bytes, "what follows");
    assert_int_equal(hello_parse(bytes.data, bytes.size, &hello), HELLO_WHOLE);
    assert_int_equal(hello.size, size);
    assert_string_equal(hello.name, "a.example");
    assert_string_equal(hello.given, "A.Example.");
}

static void a_doubtful_hello_names_no_host(void **state)
{
    auto_buf struct buf bytes = make_hello("a.example.org", 16384);
    uint8_t *name = memmem(bytes.data, bytes.size, "a.example.org", 13);
    struct hello hello;

    require(name);
    name[9] = '\0';
    assert_int_equal(hello_parse(bytes.data, bytes.size, &hello), HELLO_WHOLE);
    assert_string_equal(hello.name, "");

    /* Two entries: "a.example", and then "g". */
    memcpy(name - 1, (uint8_t[]){9}, 1);
    memcpy(name + 9, (uint8_t[]){0, 0, 1}, 3);
    assert_int_equal(hello_parse(bytes.data, bytes.size, &hello), HELLO_BROKEN);

    /* One more byte in its record. */
    buf_fini(&bytes);
    bytes = make_hello("a.example", 16384);
    buf_append(&bytes, "\1", 1);
    bytes.data[3] = (uint8_t)((bytes.size - HELLO_RECORD_HEADER) >> 8);
    bytes.data[4] = (uint8_t)(bytes.size - HELLO_RECORD_HEADER);
    assert_int_equal(hello_parse(bytes.data, bytes.size, &hello), HELLO_BROKEN);
    assert_string_equal(hello.name, "");
}

static struct opening opening_of(const char *text)
{
    struct opening opening;

    opening_parse(&opening, (const uint8_t *)text, strlen(text));
    return opening;
}

static struct opening opening_with_sni(const char *sni)
{
    auto_buf struct buf bytes = make_hello(sni, 16384);
    struct opening opening;

    opening_parse(&opening, bytes.data, bytes.size);
    require(opening.kind == OPENING_TLS);
    return opening;
}

#define assert_route(given, expected_kind, expected_name)                                          \
    do {                                                                                           \
        struct opening opening_ = given;                                                           \
        struct route route_ = route_choose(&flow, &opening_);                                      \
        assert_int_equal(route_.kind, expected_kind);                                              \
        if (route_.kind == ROUTE_REFUSE)                                                           \
            assert_non_null(route_.reason);                                                        \
        else                                                                                       \
            assert_string_equal(route_.name ?: "", expected_name);                                 \
    } while (0)

static void a_name_rule_passes_only_its_own_sni(void **state)
{
    flow = (struct flow){ADDRESS, 443, STRINGS("web.example", "tls.example")};
    set_rules(STRINGS("web.example", "tls://tls.example", "unpinned.example"), NONE);
    assert_route(opening_of(""), ROUTE_LOOK, "");
    assert_route(opening_with_sni("WEB.example"), ROUTE_INSPECT, "web.example");
    assert_route(opening_with_sni("tls.example"), ROUTE_TLS, "tls.example");
    assert_route(opening_with_sni("other.example"), ROUTE_REFUSE, "");
    assert_route(opening_with_sni("unpinned.example"), ROUTE_REFUSE, "");
    assert_route(opening_with_sni(NULL), ROUTE_REFUSE, "");
    assert_route(opening_of("SSH-2.0-x"), ROUTE_INSPECT, "");

    set_rules(STRINGS("tls://tls.example"), NONE);
    assert_route(opening_of("GET / HTTP/1.1"), ROUTE_REFUSE, "");
    flow.port = 444;
    assert_route(opening_of(""), ROUTE_REFUSE, "");
}

static void an_opaque_rule_takes_what_is_left(void **state)
{
    flow = (struct flow){ADDRESS, 443, STRINGS("web.example", "db.example")};
    set_rules(STRINGS("tcp://db.example:443"), NONE);
    assert_route(opening_of(""), ROUTE_OPAQUE, "db.example");
    set_rules(STRINGS("public"), NONE);
    assert_route(opening_of(""), ROUTE_OPAQUE, "");

    set_rules(STRINGS("public", "web.example"), STRINGS("bad.example"));
    assert_route(opening_with_sni("web.example"), ROUTE_INSPECT, "web.example");
    assert_route(opening_with_sni("other.example"), ROUTE_OPAQUE, "");
    assert_route(opening_with_sni(NULL), ROUTE_OPAQUE, "");
    assert_route(opening_with_sni("bad.example"), ROUTE_REFUSE, "");
    assert_route(opening_of("GE"), ROUTE_INSPECT, "");
    assert_route(opening_of("PRI * HTTP/2.0"), ROUTE_INSPECT, "");
    assert_route(opening_of("GET http://web.example/"), ROUTE_INSPECT, "");
    assert_route(opening_of("GET key\r\n"), ROUTE_OPAQUE, "");
    assert_route(opening_of("SSH-2.0-x"), ROUTE_OPAQUE, "");
}

static void a_denial_beats_whatever_covers_the_flow(void **state)
{
    flow = (struct flow){ADDRESS, 443, STRINGS("a.example")};
    set_rules(STRINGS("public"), STRINGS("a.example"));
    assert_route(opening_of(""), ROUTE_REFUSE, "");
    set_rules(STRINGS("tcp://a.example:443"), STRINGS("198.51.100.0/24"));
    assert_route(opening_of(""), ROUTE_REFUSE, "");
}

static void a_relay_lasts_while_its_own_rule_does(void **state)
{
    struct opening unseen = opening_of(""), tls = opening_with_sni("a.example");

    flow = (struct flow){ADDRESS, 443, STRINGS("a.example", "b.example")};
    set_rules(STRINGS("tcp://b.example:443"), NONE);
    assert_true(route_may_relay(&flow, &unseen, "b.example"));
    assert_false(route_may_relay(&flow, &unseen, "a.example"));
    assert_false(route_may_relay(&flow, &unseen, NULL));

    set_rules(STRINGS("public"), NONE);
    assert_true(route_may_relay(&flow, &tls, "a.example"));
    set_rules(STRINGS("public", "a.example"), NONE);
    assert_false(route_may_relay(&flow, &tls, "a.example"));
    assert_false(route_may_relay(&flow, &unseen, NULL));
}

static void settle(void)
{
    for (int turn = 0; turn < 16; turn++)
        ev_run(gate.loop, EVRUN_NOWAIT);
}

static size_t drain(int fd)
{
    uint8_t block[16 * KiB];
    ssize_t size;

    settle();
    size = read(fd, block, sizeof block);
    return (size_t)MAX(size, 0);
}

/* The guest sends two hellos at once. Returns whether the server gets the second. */
static bool passes_second_hello(const char *second_sni, bool server_asks)
{
    static const char change_cipher_spec[] = "\x14\3\3\0\1\1";
    auto_buf struct buf first = make_hello("a.example", 512), second = make_hello(second_sni, 512);
    uint8_t answer[HELLO_ANSWER_SIZE] = {SSL3_RT_HANDSHAKE};
    struct flow *relayed = flow_begin("tcp", ADDRESS, 443);
    struct opening opening;
    int guest[2], server[2];
    size_t passed;

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, guest) == 0);
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, server) == 0);
    flow_set_names(relayed, &(struct inner_egress_recall_result){STRINGS("a.example")});
    opening_parse(&opening, first.data, first.size);
    relay_start(relayed, conn_from_guest(guest[1]), conn_from_daemon(server[1], 1), &opening,
                route_choose(relayed, &opening));

    require(write(guest[0], first.data, first.size) > 0);
    require(write(guest[0], change_cipher_spec, sizeof change_cipher_spec - 1) > 0);
    require(write(guest[0], second.data, second.size) > 0);
    assert_int_equal(drain(server[0]), first.size);

    if (server_asks)
        SHA256((const uint8_t *)"HelloRetryRequest", 17, answer + 11);
    require(write(server[0], answer, sizeof answer) > 0);
    passed = drain(server[0]) - (sizeof change_cipher_spec - 1);
    require(passed == 0 || passed == second.size);

    close(guest[0]);
    close(server[0]);
    settle();
    return passed > 0;
}

static void a_second_hello_must_name_the_same_host(void **state)
{
    set_rules(STRINGS("tls://a.example", "tls://b.example"), NONE);
    assert_true(passes_second_hello("a.example", true));
    assert_false(passes_second_hello("b.example", true));
    assert_false(passes_second_hello(NULL, true));
    /* A server that has not asked for it will take it for the error that it is. */
    assert_true(passes_second_hello("b.example", false));
}

static void on_output(struct rpc_peer *peer)
{
}

static int set_up(void **state)
{
    gate = (struct gate){.loop = ev_loop_new(0), .epoll_fd = -1, .flows_max = 1};
    rpc_peer_init(&gate.daemon.peer, NULL, on_output);
    return pipe(gate.pipe);
}

static int tear_down(void **state)
{
    /* It returns when the last timer has run out, so none is left on a loop that has gone. */
    ev_run(gate.loop, 0);
    ev_loop_destroy(gate.loop);
    close(gate.pipe[0]);
    close(gate.pipe[1]);
    rpc_peer_close(&gate.daemon.peer, &failure);
    policy_free(take_ptr(gate.policy));
    return 0;
}

int route_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hello_is_whole_only_at_its_last_byte),
        cmocka_unit_test(a_doubtful_hello_names_no_host),
        cmocka_unit_test(a_name_rule_passes_only_its_own_sni),
        cmocka_unit_test(an_opaque_rule_takes_what_is_left),
        cmocka_unit_test(a_denial_beats_whatever_covers_the_flow),
        cmocka_unit_test(a_relay_lasts_while_its_own_rule_does),
        cmocka_unit_test(a_second_hello_must_name_the_same_host),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
