#include "wire.h"

#include "base/mem.h"

static struct rpc_peer server, client;
static struct rpc_call *held[RPC_CALLS_MAX + 2]; /* by id */
static unsigned cancels;

struct answer {
    unsigned count;
    struct error err;
};

static void on_cancel(struct rpc_call *call)
{
    cancels++;
}

static void serve_later(struct rpc_call *call, const void *params)
{
    held[call->id] = call;
    call->on_cancel = on_cancel;
}

static void serve_now(struct rpc_call *call, const void *params)
{
    rpc_reply(call, NULL);
}

static int set_up(void **state)
{
    static const struct rpc_route routes[] = {
        {&rpc_method_guest_warm, serve_later},
        {&rpc_method_ping, serve_now},
        {&rpc_method_sandbox_logs, serve_later},
    };
    static const struct rpc_service service = {routes, ARRAY_SIZE(routes)};

    rpc_peer_init(&server, &service, wire_ignore_output);
    rpc_peer_init(&client, NULL, wire_ignore_output);
    cancels = 0;
    return 0;
}

static int tear_down(void **state)
{
    rpc_peer_close(&server, &failure);
    rpc_peer_close(&client, &failure);
    for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
        if (held[i])
            rpc_reply(take_ptr(held[i]), NULL);
    }
    return 0;
}

static void on_reply(void *arg, const struct error *err, const void *result)
{
    struct answer *answer = arg;

    require(!err != !result);
    if (!answer)
        return;
    answer->count++;
    if (err)
        answer->err = *err;
}

static int request(const struct rpc_method *method, const void *params, struct answer *answer)
{
    uint32_t id;

    return rpc_request(&client, method, params, on_reply, answer, &id, &failure) < 0 ? -1 : (int)id;
}

static void deliver(struct rpc_peer *from, struct rpc_peer *to, size_t piece_max)
{
    while (from->out.size > 0) {
        size_t size = MIN(from->out.size, piece_max);

        buf_append(&to->in, from->out.data, size);
        buf_consume(&from->out, size);
        assert_ok(rpc_peer_dispatch(to, &failure));
    }
}

static void pipelined_calls_are_each_answered_once(void **state)
{
    for (size_t piece_max = 1; piece_max < 10000; piece_max *= 7) {
        struct answer answers[300] = {0};

        for (size_t i = 0; i < ARRAY_SIZE(answers); i++)
            assert_ok(request(&rpc_method_ping, NULL, &answers[i]));
        deliver(&client, &server, piece_max);
        deliver(&server, &client, piece_max);
        for (size_t i = 0; i < ARRAY_SIZE(answers); i++)
            assert_true(answers[i].count == 1 && answers[i].err.code == 0);
    }
}

static void replies_come_in_any_order(void **state)
{
    struct answer first = {0}, second = {0};

    assert_int_equal(request(&rpc_method_guest_warm, NULL, &first), 1);
    assert_int_equal(request(&rpc_method_guest_warm, NULL, &second), 2);
    deliver(&client, &server, SIZE_MAX);
    rpc_refuse(take_ptr(held[2]), HUTCH_ERR_NOT_FOUND, "no \xff here");
    deliver(&server, &client, SIZE_MAX);
    assert_int_equal(first.count, 0);
    assert_int_equal(second.err.code, HUTCH_ERR_NOT_FOUND);
    assert_string_equal(second.err.message, "no ? here");

    rpc_reply(take_ptr(held[1]), NULL);
    deliver(&server, &client, SIZE_MAX);
    assert_true(first.count == 1 && first.err.code == 0 && second.count == 1);
}

static void a_call_is_cancelled_once_and_still_answered(void **state)
{
    struct answer answer = {0};

    assert_int_equal(request(&rpc_method_guest_warm, NULL, &answer), 1);
    rpc_cancel(&client, 1);
    rpc_cancel(&client, 1);
    deliver(&client, &server, SIZE_MAX);
    assert_int_equal(cancels, 1);

    rpc_refuse(take_ptr(held[1]), HUTCH_ERR_CANCELLED, "cancelled");
    deliver(&server, &client, SIZE_MAX);
    assert_int_equal(answer.err.code, HUTCH_ERR_CANCELLED);
    assert_ok(wire_feed(&server, "[2, 'rpc.cancel', [{'id': 1}]]"));
    assert_int_equal(server.out.size, 0);
}

static void a_forgotten_request_hears_nothing(void **state)
{
    struct answer answer = {0};

    rpc_forget(&client, (uint32_t)request(&rpc_method_ping, NULL, &answer));
    assert_ok(wire_feed(&client, "[1, 1, null, {}]"));
    assert_int_equal(answer.count, 0);
}

static void a_call_outlives_its_peer(void **state)
{
    assert_ok(wire_feed(&server, "[0, 1, 'guest.warm', []]"));
    rpc_peer_close(&server, &failure);
    assert_int_equal(cancels, 1);
    assert_null(held[1]->peer);
    rpc_reply(take_ptr(held[1]), NULL);
    assert_int_equal(server.out.size, 0);
}

static void answer_both(struct rpc_call *call)
{
    rpc_reply(take_ptr(held[1]), NULL);
    rpc_refuse(take_ptr(held[2]), HUTCH_ERR_CANCELLED, "cancelled");
}

static void a_cancel_may_answer_other_calls_during_a_close(void **state)
{
    assert_ok(wire_feed(&server, "[0, 1, 'guest.warm', []]"));
    assert_ok(wire_feed(&server, "[0, 2, 'guest.warm', []]"));
    held[1]->on_cancel = answer_both;
    rpc_peer_close(&server, &failure);
    assert_null(held[2]);
    assert_int_equal(cancels, 0);
}

static void closing_fails_every_request(void **state)
{
    struct answer answer = {0};

    assert_ok(request(&rpc_method_ping, NULL, &answer));
    assert_ok(request(&rpc_method_ping, NULL, &answer));
    rpc_peer_close(&client, &(struct error){HUTCH_ERR_DESTROYED});
    assert_true(answer.count == 2 && answer.err.code == HUTCH_ERR_DESTROYED);
    assert_refused(request(&rpc_method_ping, NULL, &answer), HUTCH_ERR_UNAVAILABLE, "closed");
}

static void calls_under_way_are_limited(void **state)
{
    for (int id = 1; id <= RPC_CALLS_MAX; id++)
        assert_int_equal(request(&rpc_method_guest_warm, NULL, NULL), id);
    assert_refused(request(&rpc_method_ping, NULL, NULL), HUTCH_ERR_BUSY, "under way");
    deliver(&client, &server, SIZE_MAX);
    assert_int_equal(server.out.size, 0);

    assert_ok(wire_feed(&server, "[0, 0, 'ping', []]"));
    wire_expect_error(&server.out, 0, "busy");
    rpc_reply(take_ptr(held[1]), NULL);
    assert_ok(wire_feed(&server, "[0, 1, 'guest.warm', []]"));
    assert_non_null(held[1]);
}

static void requests_do_not_pile_up_without_bound(void **state)
{
    auto_free void *data = mem_zalloc(MiB);
    struct hutch_file_write_params write = {"box", "/f", .data = {data, MiB}};

    while (client.out.size < RPC_BACKLOG_MAX)
        assert_ok(request(&rpc_method_file_write, &write, NULL));
    assert_refused(request(&rpc_method_ping, NULL, NULL), HUTCH_ERR_BUSY, "on their way");
}

static void ids_wrap_around_those_in_use(void **state)
{
    assert_int_equal(request(&rpc_method_ping, NULL, NULL), 1);
    client.last_request = UINT32_MAX;
    assert_int_equal(request(&rpc_method_ping, NULL, NULL), 2);
}

static void an_oversized_frame_is_never_sent(void **state)
{
    auto_free void *data = mem_zalloc(RPC_FRAME_MAX);
    struct hutch_file_write_params write = {"box", "/f", .data = {data, RPC_FRAME_MAX}};

    assert_refused(request(&rpc_method_file_write, &write, NULL), HUTCH_ERR_TOO_LARGE, "stream");
    assert_int_equal(client.out.size, 0);

    assert_ok(wire_feed(&server, "[0, 1, 'sandbox.logs', [{'sandbox': 'box'}]]"));
    rpc_reply(take_ptr(held[1]), &(struct hutch_logs){"box", write.data});
    wire_expect_error(&server.out, 1, "too_large");
    assert_int_equal(server.out.size, 0);
}

static void a_client_refuses_a_reply_that_does_not_fit(void **state)
{
    assert_ok(request(&rpc_method_file_stat, NULL, NULL));
    assert_refused(wire_feed(&client, "[1, 1, null, {}]"), HUTCH_ERR_PROTOCOL, "type: missing");
}

static void a_client_passes_over_unknown_notifications_but_not_errors(void **state)
{
    assert_ok(wire_feed(&client, "[2, 'novel', [{}]]"));
    assert_refused(wire_feed(&client, "[2, 'rpc.error', [{'code': 'too_large', 'message': 'why', "
                                      "'retryable': false}]]"),
                   HUTCH_ERR_TOO_LARGE, "why");
    assert_int_equal(client.out.size, 0);
}

int peer_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(pipelined_calls_are_each_answered_once, set_up, tear_down),
        cmocka_unit_test_setup_teardown(replies_come_in_any_order, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_call_is_cancelled_once_and_still_answered, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_forgotten_request_hears_nothing, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_call_outlives_its_peer, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_cancel_may_answer_other_calls_during_a_close, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(closing_fails_every_request, set_up, tear_down),
        cmocka_unit_test_setup_teardown(calls_under_way_are_limited, set_up, tear_down),
        cmocka_unit_test_setup_teardown(requests_do_not_pile_up_without_bound, set_up, tear_down),
        cmocka_unit_test_setup_teardown(ids_wrap_around_those_in_use, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_oversized_frame_is_never_sent, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_client_refuses_a_reply_that_does_not_fit, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_client_passes_over_unknown_notifications_but_not_errors,
                                        set_up, tear_down),
    };

    return cmocka_run_group_tests_name("peer", tests, NULL, NULL);
}
