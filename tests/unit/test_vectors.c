/* proto-spec/vectors.json, against real peers. */
#include "wire.h"

#include "rpc/decode.h"

/* The build gives the full path. */
#ifndef VECTORS_PATH
#define VECTORS_PATH "proto-spec/vectors.json"
#endif

static void serve(struct rpc_call *call, const void *params);

static const struct rpc_route routes[] = {
    {&rpc_method_capacity, serve},       {&rpc_method_event_read, serve},
    {&rpc_method_file_read, serve},      {&rpc_method_file_write, serve},
    {&rpc_method_ping, serve},           {&rpc_method_process_run, serve},
    {&rpc_method_sandbox_create, serve}, {&rpc_method_sandbox_get, serve},
    {&rpc_method_sandbox_list, serve},
};
static const struct rpc_service service = {routes, ARRAY_SIZE(routes)};

static const struct rpc_method *const notifications[] = {
    &rpc_method_rpc_cancel,    &rpc_method_rpc_error,  &rpc_method_stream_data,
    &rpc_method_stream_credit, &rpc_method_stream_end,
};

/* A frame goes into one of these; what it decodes to is sent again, by the other. */
static struct rpc_peer server, client;
static struct rpc_call *held;

static const char *text_of(const json_t *vector, const char *key)
{
    return json_string_value(json_object_get(vector, key));
}

static const struct rpc_method *find_method(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
        if (strcmp(routes[i].method->name, name) == 0)
            return routes[i].method;
    }
    for (size_t i = 0; i < ARRAY_SIZE(notifications); i++) {
        if (strcmp(notifications[i]->name, name) == 0)
            return notifications[i];
    }
    fail_with(name, __FILE__, __LINE__);
}

static void serve(struct rpc_call *call, const void *params)
{
    require(!held);
    held = call;
    client.last_request = call->id - 1;
    assert_ok(rpc_request(&client, call->method, params, NULL, NULL, NULL, &failure));
}

static void on_reply(void *arg, const struct error *err, const void *result)
{
    struct rpc_call *call = calloc(1, sizeof *call);

    require(call);
    *call = (struct rpc_call){&server, arg, client.last_request};
    if (err)
        rpc_fail(call, err);
    else
        rpc_reply(call, result);
}

static const struct buf *recode_request(const struct buf *bytes)
{
    buf_append(&server.in, bytes->data, bytes->size);
    assert_ok(rpc_peer_dispatch(&server, &failure));
    return &client.out;
}

static const struct buf *recode_response(const struct buf *bytes, uint32_t id, const char *name)
{
    const struct rpc_method *method = find_method(name);

    client.last_request = id - 1;
    assert_ok(rpc_request(&client, method, NULL, on_reply, (void *)method, NULL, &failure));
    buf_append(&client.in, bytes->data, bytes->size);
    assert_ok(rpc_peer_dispatch(&client, &failure));
    return &server.out;
}

static const struct buf *recode_notification(const struct buf *bytes, const char *name)
{
    const struct rpc_method *method = find_method(name);
    msgpack_zone *zone = msgpack_zone_new(64);
    msgpack_object frame = rpc_unpack(bytes->data, bytes->size, zone);
    const void *params = rpc_decode(method->params, frame.via.array.ptr[2].via.array.ptr,
                                    RPC_STRICT, zone, &failure);

    require(params);
    rpc_notify(&client, method, params);
    msgpack_zone_free(zone);
    return &client.out;
}

static void check_valid(const json_t *vector)
{
    const json_t *frame = json_object_get(vector, "frame"), *second = json_array_get(frame, 1);
    json_int_t type = json_integer_value(json_array_get(frame, 0));
    auto_buf struct buf bytes = {0}, canonical = {0};
    auto_json json_t *meaning = NULL;
    const struct buf *again;

    wire_put_hex(&bytes, text_of(vector, "hex"));
    wire_put_hex(&canonical, text_of(vector, "canonical") ?: text_of(vector, "hex"));
    if (type == 0)
        again = recode_request(&bytes);
    else if (type == 1)
        again = recode_response(&bytes, (uint32_t)json_integer_value(second),
                                text_of(vector, "reply_to"));
    else
        again = recode_notification(&bytes, json_string_value(second));
    assert_int_equal(again->size, canonical.size);
    assert_memory_equal(again->data, canonical.data, canonical.size);

    meaning = wire_take(&bytes);
    assert_true(json_equal(meaning, frame));
    assert_int_equal(bytes.size, 0);
}

static void check_invalid(const json_t *vector)
{
    bool reply = strcmp(text_of(vector, "as"), "reply") == 0;
    bool closes = json_is_true(json_object_get(vector, "closes"));

    wire_put_hex(&server.in, text_of(vector, "hex"));
    assert_int_equal(rpc_peer_dispatch(&server, &failure), closes ? -1 : 0);
    wire_expect_error(&server.out,
                      reply ? json_integer_value(json_object_get(vector, "id")) : NO_REPLY,
                      text_of(vector, "code"));
    assert_int_equal(server.out.size, 0);
    if (closes)
        return;
    assert_ok(wire_feed(&server, "[0, 9, 'ping', [{}]]"));
    assert_non_null(held);
}

static void check_each(const char *section, void (*check)(const json_t *vector))
{
    auto_json json_t *file = json_load_file(VECTORS_PATH, JSON_REJECT_DUPLICATES, NULL);
    const json_t *vectors = json_object_get(file, section);

    require(json_array_size(vectors) > 0);
    for (size_t i = 0; i < json_array_size(vectors); i++) {
        print_message("%s\n", text_of(json_array_get(vectors, i), "name"));
        rpc_peer_init(&server, &service, wire_ignore_output);
        rpc_peer_init(&client, NULL, wire_ignore_output);
        check(json_array_get(vectors, i));
        rpc_peer_close(&server, &failure);
        rpc_peer_close(&client, &failure);
        if (held)
            rpc_reply(take_ptr(held), NULL);
    }
}

static void valid_frames_decode_and_encode_back(void **state)
{
    check_each("valid", check_valid);
}

static void invalid_input_gets_its_error(void **state)
{
    check_each("invalid", check_invalid);
}

int vectors_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(valid_frames_decode_and_encode_back),
        cmocka_unit_test(invalid_input_gets_its_error),
    };

    return cmocka_run_group_tests_name("vectors", tests, NULL, NULL);
}
