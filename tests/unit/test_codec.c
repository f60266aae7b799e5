#include "wire.h"

#include "rpc/decode.h"
#include "rpc/encode.h"
#include "rpc/value.h"

#define RUN "'sandbox': 'box', 'argv': ['x']"

static const struct rpc_type *const create = &rpc_type_sandbox_create_params;
static const struct rpc_type *const run = &rpc_type_process_run_params;

/* Decodes `bytes`, and on success replaces them with what the struct encodes to. */
static int recode(const struct rpc_type *type, enum rpc_rigor rigor, struct buf *bytes)
{
    auto_buf struct buf source = *bytes;
    msgpack_zone *zone = msgpack_zone_new(64);
    msgpack_object map = rpc_unpack(source.data, source.size, zone);
    const void *value = rpc_decode(type, &map, rigor, zone, &failure);

    *bytes = (struct buf){0};
    if (value)
        rpc_encode(bytes, type, value);
    msgpack_zone_free(zone);
    return value ? 0 : -1;
}

static void check(const struct rpc_type *type, enum rpc_rigor rigor, const char *in,
                  const char *out)
{
    auto_buf struct buf bytes = {0};

    wire_put(&bytes, "%s", in);
    assert_ok(recode(type, rigor, &bytes));
    wire_expect(&bytes, "%s", out ?: in);
}

static void values_at_their_limits_survive(void **state)
{
    check(create, RPC_STRICT, "{'cpus': 1, 'memory_mib': 1048576, 'ttl_ms': 315360000000}", NULL);
    check(create, RPC_STRICT, "{'cpus': 32, 'labels': {'é': ''}, 'ephemeral': true}", NULL);
    check(run, RPC_STRICT, "{" RUN ", 'stdin_stream': 4294967295, 'stdin': {'$bin': '00'}}", NULL);
    check(run, RPC_STRICT, "{'sandbox': 'b', 'argv': ['', {'$bin': 'ff'}], 'env': {'A': '='}}",
          NULL);
}

static void other_spellings_are_understood(void **state)
{
    check(create, RPC_STRICT, "{'name': null, 'labels': {}, 'ephemeral': false}", "{'labels': {}}");
    check(create, RPC_STRICT, "{'name': {'$bin': '61'}}", "{'name': 'a'}");
    check(run, RPC_STRICT, "{" RUN ", 'stdin': 'a'}", "{" RUN ", 'stdin': {'$bin': '61'}}");
    check(&rpc_type_budget, RPC_STRICT,
          "{'host': 1, 'overcommit': 2, 'limit': 2, 'used': 0, 'pooled': 0}",
          "{'host': 1, 'overcommit': 2.0, 'limit': 2, 'used': 0, 'pooled': 0}");
}

static void mistakes_are_named(void **state)
{
    const struct {
        const struct rpc_type *type;
        const char *json, *message;
    } cases[] = {
        {create, "[]", "expected a map, got an array"},
        {create, "{'cpus': 0}", "cpus: the value is 0, and must be at least 1"},
        {create, "{'cpus': 33}", "cpus: the value is 33, and may be at most 32"},
        {create, "{'cpus': -1}", "got a negative integer"},
        {create, "{'cpus': 1.0}", "got a float"},
        {create, "{'ephemeral': 1}", "ephemeral: expected a boolean"},
        {create, "{'name': 7}", "name: expected a string"},
        {create, "{'name': '../etc'}", "is not a name"},
        {create, "{'name': ''}", "is not a name"},
        {create, "{'idempotency_key': ''}", "the length is 0"},
        {create, "{'idempotency_key': 'a\\u0000b'}", "NUL"},
        {create, "{'idempotency_key': {'$bin': 'ff'}}", "not UTF-8"},
        {create, "{'labels': []}", "labels: expected a map"},
        {create, "{'labels': {'': 'v'}}", "labels: a key: the length is 0"},
        {create, "{'labels': {'k': null}}", "labels: k: expected a string, got nil"},
        {create, "{'env': {'A=B': ''}}", "contains '='"},
        {run, "{'sandbox': 'box'}", "argv: missing"},
        {run, "{'sandbox': null, 'argv': ['x']}", "sandbox: expected a string, got nil"},
        {run, "{'sandbox': 'box', 'argv': 'ls'}", "argv: expected an array"},
        {run, "{'sandbox': 'box', 'argv': []}", "argv: the count is 0"},
        {run, "{'sandbox': 'box', 'argv': ['x', 1]}", "argv: item 1: expected a string"},
        {run, "{" RUN ", 'stdin': 1}", "stdin: expected binary data"},
        {run, "{" RUN ", 'stdin_stream': 0}", "at least 1"},
        {run, "{" RUN ", 'stdin_stream': 4294967296}", "at most 4294967295"},
        {&rpc_type_sandbox_list_params, "{'state': 'unknown'}", "is not one of creating, running"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        auto_buf struct buf bytes = {0};

        wire_put(&bytes, "%s", cases[i].json);
        assert_refused(recode(cases[i].type, RPC_STRICT, &bytes), HUTCH_ERR_INVALID_ARGUMENT,
                       cases[i].message);
    }
}

static void lengths_are_limited(void **state)
{
    for (int over = 0; over <= 1; over++) {
        auto_buf struct buf name = {0}, label = {0}, argument = {0};

        wire_put(&name, "{'name': '%0*d'}", 64 + over, 0);
        wire_put(&label, "{'labels': {'k': '%0*d'}}", 255 + over, 0);
        wire_put(&argument, "{'sandbox': 'box', 'argv': ['%0*d']}", 131071 + over, 0);
        assert_int_equal(recode(create, RPC_STRICT, &name), -over);
        assert_int_equal(recode(create, RPC_STRICT, &label), -over);
        assert_int_equal(recode(run, RPC_STRICT, &argument), -over);
    }
}

static void keys_are_known_strings_given_once(void **state)
{
    auto_buf struct buf bytes = {0};

    wire_put(&bytes, "{'cpu': 1}");
    assert_refused(recode(create, RPC_STRICT, &bytes), HUTCH_ERR_UNKNOWN_FIELD, "'cpu'");
    wire_put_hex(&bytes, "810101");
    assert_refused(recode(create, RPC_STRICT, &bytes), HUTCH_ERR_INVALID_ARGUMENT, "as a key");
    wire_put_hex(&bytes, "82a46370757301a46370757302");
    assert_refused(recode(create, RPC_STRICT, &bytes), HUTCH_ERR_INVALID_ARGUMENT, "given twice");
}

static void results_may_come_from_a_later_version(void **state)
{
    check(&rpc_type_error, RPC_LENIENT,
          "{'code': 'novel', 'message': 'm', 'retryable': true, 'more': [{}]}",
          "{'code': 'unknown', 'message': 'm', 'retryable': true}");
}

static void a_copy_owns_all_that_it_points_to(void **state)
{
    char word[] = "abc";
    struct hutch_process_run_params original = {word,
                                                {(const char *[]){word}, 1},
                                                {&(struct hutch_pair){word, word}, 1},
                                                .stdin_data = {word, 3}};
    auto_value const struct hutch_process_run_params *copy = rpc_value_copy(run, &original);

    memset(word, 'x', 3);
    assert_string_equal(copy->sandbox, "abc");
    assert_string_equal(copy->argv.items[0], "abc");
    assert_null(copy->argv.items[1]);
    assert_string_equal(copy->env.items[0].value, "abc");
    assert_memory_equal(copy->stdin_data.data, "abc", 3);
}

static void a_stored_value_must_be_whole_and_fit(void **state)
{
    auto_value const void *empty = rpc_value_parse(create, "\x80", 1, &failure);

    assert_non_null(empty);
    assert_null(rpc_value_parse(run, "\x80", 1, &failure));
    assert_null(rpc_value_parse(create, "", 0, &failure));
    assert_null(rpc_value_parse(create, "\x80\x80", 2, &failure));
    assert_int_equal(failure.code, HUTCH_ERR_INVALID_FRAME);
    assert_null(rpc_value_parse(create, "\xdd\x10\0\0\0", 5, &failure));
    assert_int_equal(failure.code, HUTCH_ERR_TOO_LARGE);
}

int codec_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_at_their_limits_survive),
        cmocka_unit_test(other_spellings_are_understood),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(lengths_are_limited),
        cmocka_unit_test(keys_are_known_strings_given_once),
        cmocka_unit_test(results_may_come_from_a_later_version),
        cmocka_unit_test(a_copy_owns_all_that_it_points_to),
        cmocka_unit_test(a_stored_value_must_be_whole_and_fit),
    };

    return cmocka_run_group_tests_name("codec", tests, NULL, NULL);
}
