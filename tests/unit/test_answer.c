#include "unit.h"

#include "resolver/answer.h"

#include <arpa/nameser.h>

struct record {
    const char *name;
    uint16_t type;
    const char *value;
    uint32_t ttl_s;
};

static struct answer answer;

static void put_number(struct buf *out, uint32_t number, size_t size)
{
    while (size-- > 0)
        buf_append(out, &(uint8_t){(uint8_t)(number >> size * 8)}, 1);
}

static void put_name(struct buf *out, const char *name)
{
    uint8_t wire[NS_MAXCDNAME];

    buf_append(out, wire, (size_t)ns_name_compress(name, wire, sizeof wire, NULL, NULL));
}

static void put_record(struct buf *out, const struct record *record)
{
    auto_buf struct buf data = {0};
    struct address address;

    if (record->type == ns_t_cname)
        put_name(&data, record->value);
    else if (address_parse(record->value, &address) && address_is_ipv4(&address))
        put_number(&data, address_to_ipv4(&address), 4);
    else
        buf_append(&data, &address, sizeof address);
    put_name(out, record->name);
    put_number(out, (uint32_t)record->type << 16 | ns_c_in, 4);
    put_number(out, record->ttl_s, 4);
    put_number(out, (uint32_t)data.size, 2);
    buf_append(out, data.data, data.size);
}

static void put_reply(struct buf *out, const struct record *records, size_t count)
{
    put_number(out, 0x8180, 4);
    put_number(out, (uint32_t)count, 4);
    put_number(out, 0, 4);
    for (size_t i = 0; i < count; i++)
        put_record(out, &records[i]);
}

static int read_reply(bool ipv6, const struct record *records, size_t count)
{
    auto_buf struct buf reply = {0};

    put_reply(&reply, records, count);
    return answer_read(&answer, "a.example", ipv6, reply.data, reply.size, &failure);
}

static const struct record mixed[] = {
    {"other.example", ns_t_a, "192.0.2.66", 1},  {"c.example", ns_t_a, "192.0.2.1", 300},
    {"c.example", ns_t_aaaa, "2001:db8::1", 90}, {"B.Example", ns_t_cname, "c.example", 60},
    {"a.example", ns_t_cname, "b.example", 600}, {"c.example", ns_t_a, "2001:db8::66", 300},
};

static void only_the_end_of_the_chain_counts(void **state)
{
    assert_ok(read_reply(false, mixed, ARRAY_SIZE(mixed)));
    assert_int_equal(answer.count, 1);
    assert_string_equal(address_text(&answer.addresses[0]), "192.0.2.1");
    assert_int_equal(answer.ttl_s, 60);

    assert_ok(read_reply(true, mixed, ARRAY_SIZE(mixed)));
    assert_int_equal(answer.count, 1);
    assert_string_equal(address_text(&answer.addresses[0]), "2001:db8::1");

    assert_ok(read_reply(false, mixed, 4));
    assert_int_equal(answer.count, 0);
}

static void a_chain_that_loops_is_an_error(void **state)
{
    const struct record loop[] = {
        {"a.example", ns_t_cname, "b.example"},
        {"b.example", ns_t_cname, "a.example"},
    };

    assert_refused(read_reply(false, loop, ARRAY_SIZE(loop)), HUTCH_ERR_PROTOCOL, "CNAME chain");
}

static void addresses_are_bounded(void **state)
{
    struct record many[200];

    for (size_t i = 0; i < ARRAY_SIZE(many); i++)
        many[i] = (struct record){"a.example", ns_t_a, "192.0.2.1"};
    assert_ok(read_reply(false, many, ARRAY_SIZE(many)));
    assert_int_equal(answer.count, ANSWER_ADDRESSES_MAX);
}

static void a_damaged_reply_is_read_or_refused(void **state)
{
    unsigned refused = 0;
    uint64_t seed = 1;

    for (int round = 0; round < 5000; round++) {
        auto_buf struct buf reply = {0};

        put_reply(&reply, mixed, ARRAY_SIZE(mixed));
        reply.data[roll(&seed, reply.size)] = (uint8_t)roll(&seed, 256);
        refused += answer_read(&answer, "a.example", false, reply.data, reply.size, &failure) < 0;
        assert_in_range(answer.count, 0, 2);
    }
    assert_in_range(refused, 1, 4999);
}

int answer_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_end_of_the_chain_counts),
        cmocka_unit_test(a_chain_that_loops_is_an_error),
        cmocka_unit_test(addresses_are_bounded),
        cmocka_unit_test(a_damaged_reply_is_read_or_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
