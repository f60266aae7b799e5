#include "unit.h"

#include "gate/dns_message.h"

#define HEADER(flags, questions, extras) "\x12\x34" flags "\0" questions "\0\0\0\0\0" extras
#define NAME "\3Api\7eXample\3com\0"
#define A_IN "\0\1\0\1"
#define EDNS(size, version) "\0\0\x29" size "\0" version "\0\0\0\0"

#define PLAIN HEADER("\1\0", "\1", "\0") NAME A_IN
#define EXTENDED(size, version) HEADER("\1\0", "\1", "\1") NAME A_IN EDNS(size, version)

#define parse(literal) parse_bytes(literal, sizeof(literal) - 1)

static struct dns_query query;

/* From a copy of the exact size, so that a read past its end is caught. */
static void parse_bytes(const void *data, size_t size)
{
    auto_free uint8_t *copy = malloc(size + !size);

    require(copy);
    dns_parse(&query, memcpy(copy, data, size), size);
}

static ns_msg compose(struct buf *out, struct dns_answer answer, size_t limit)
{
    ns_msg reply;

    dns_compose(out, &query, answer, limit);
    require(out->size <= limit);
    require(ns_initparse(out->data, (int)out->size, &reply) == 0);
    assert_int_equal(ns_msg_id(reply), query.id);
    assert_true(ns_msg_getflag(reply, ns_f_qr));
    return reply;
}

static void an_answer_is_flat_and_keeps_the_case(void **state)
{
    auto_buf struct buf out = {0};
    ns_msg reply;
    ns_rr record;

    parse(PLAIN);
    assert_null(query.fault);
    assert_int_equal(query.id, 0x1234);
    assert_int_equal(query.type, ns_t_a);

    reply = compose(&out, (struct dns_answer){0, {"\xc0\0\2\1\xc0\0\2\2", 8}, 70000}, 512);
    assert_memory_equal(out.data + NS_HFIXEDSZ, NAME A_IN, sizeof(NAME A_IN) - 1);
    assert_true(ns_msg_getflag(reply, ns_f_rd) && ns_msg_getflag(reply, ns_f_ra));
    assert_false(ns_msg_getflag(reply, ns_f_tc));
    assert_int_equal(ns_msg_count(reply, ns_s_an), 2);
    assert_int_equal(ns_msg_count(reply, ns_s_ar), 0);
    require(ns_parserr(&reply, ns_s_an, 1, &record) == 0);
    assert_string_equal(ns_rr_name(record), "Api.eXample.com");
    assert_int_equal(ns_rr_ttl(record), 70000);
    assert_memory_equal(ns_rr_rdata(record), "\xc0\0\2\2", 4);
}

static void a_long_answer_is_cut_at_a_record_and_says_so(void **state)
{
    static const uint8_t addresses[4 * 30];
    auto_buf struct buf fits = {0}, cut = {0}, extended = {0};
    ns_msg reply;

    parse(PLAIN);
    reply =
        compose(&fits, (struct dns_answer){0, {addresses, sizeof addresses - 4}}, query.udp_max);
    assert_false(ns_msg_getflag(reply, ns_f_tc));
    reply = compose(&cut, (struct dns_answer){0, {addresses, sizeof addresses}}, query.udp_max);
    assert_true(ns_msg_getflag(reply, ns_f_tc));
    assert_int_equal(ns_msg_count(reply, ns_s_an), 29);

    parse(EXTENDED("\x10\0", "\0"));
    assert_int_equal(query.udp_max, DNS_UDP_MAX);
    reply = compose(&extended, (struct dns_answer){0, {addresses, sizeof addresses}}, DNS_UDP_MAX);
    assert_int_equal(ns_msg_count(reply, ns_s_an), 30);
    assert_int_equal(ns_msg_count(reply, ns_s_ar), 1);

    parse(EXTENDED("\0\1", "\0"));
    assert_int_equal(query.udp_max, 512);
}

#define assert_fault(literal, rcode)                                                               \
    do {                                                                                           \
        parse(literal);                                                                            \
        assert_non_null(query.fault);                                                              \
        assert_int_equal(query.fault_rcode, rcode);                                                \
    } while (0)

static void only_one_plain_question_is_taken(void **state)
{
    assert_fault("\x12\x34\1", -1);
    assert_fault(HEADER("\x81\x80", "\1", "\0") NAME A_IN, -1);
    assert_fault(HEADER("\x81\x80", "\1", "\0") "\7", -1);
    assert_fault(HEADER("\x28\0", "\1", "\0") NAME A_IN, ns_r_notimpl);
    assert_fault(HEADER("\1\0", "\0", "\0"), ns_r_formerr);
    assert_fault(HEADER("\1\0", "\2", "\0") NAME A_IN NAME A_IN, ns_r_formerr);
    assert_fault(HEADER("\1\0", "\1", "\0") "\xc0\x0c" A_IN, ns_r_formerr);
    assert_fault(PLAIN "more", ns_r_formerr);
    assert_fault(HEADER("\1\0", "\1", "\0") NAME "\0\x10\0\3", ns_r_refused);
    assert_fault(EXTENDED("\2\0", "\1"), ns_r_badvers);
    assert_fault(HEADER("\1\0", "\1", "\2") NAME A_IN EDNS("\2\0", "\0") EDNS("\2\0", "\0"),
                 ns_r_formerr);
}

static void a_label_cannot_pass_for_two(void **state)
{
    parse(HEADER("\1\0", "\1", "\0") "\5a.b\0c\3com\0" A_IN);
    assert_string_equal(query.name, "a\\.b\\000c.com");
}

static void whatever_is_sent_gets_a_sound_reply(void **state)
{
    static const char sound[] = EXTENDED("\2\0", "\0");
    size_t taken = 0, refused = 0;
    uint64_t seed = 1;

    for (int round = 0; round < 20000; round++) {
        size_t size = roll(&seed, 8) ? sizeof sound - 1 : roll(&seed, sizeof sound);
        auto_buf struct buf out = {0};
        uint8_t bytes[sizeof sound];
        ns_msg reply;

        memcpy(bytes, sound, sizeof sound);
        for (size_t changes = 1 + roll(&seed, 4); changes > 0; changes--)
            bytes[roll(&seed, sizeof bytes)] = (uint8_t)roll(&seed, 256);
        parse_bytes(bytes, size);
        ++*(query.fault ? &refused : &taken);
        if (query.fault_rcode < 0)
            continue;
        reply = compose(&out, (struct dns_answer){query.fault_rcode}, query.udp_max);
        assert_int_equal(ns_msg_count(reply, ns_s_qd), query.has_question);
    }
    assert_true(taken > 1000 && refused > 1000);
}

int dns_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_answer_is_flat_and_keeps_the_case),
        cmocka_unit_test(a_long_answer_is_cut_at_a_record_and_says_so),
        cmocka_unit_test(only_one_plain_question_is_taken),
        cmocka_unit_test(a_label_cannot_pass_for_two),
        cmocka_unit_test(whatever_is_sent_gets_a_sound_reply),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
