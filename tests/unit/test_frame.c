#include "wire.h"

#include "base/mem.h"
#include "rpc/frame.h"

#include <msgpack.h>

static ssize_t scan(const struct buf *bytes)
{
    return frame_scan(&(struct frame_scanner){0}, bytes->data, bytes->size, &failure);
}

static ssize_t scan_hex(const char *hex)
{
    auto_buf struct buf bytes = {0};

    wire_put_hex(&bytes, hex);
    return scan(&bytes);
}

static void add_repeated(struct buf *bytes, uint8_t byte, size_t count)
{
    memset(buf_reserve(bytes, count), byte, count);
    bytes->size += count;
}

static void add_header(struct buf *bytes, uint8_t tag, uint32_t length)
{
    uint32_t wire = htobe32(length);

    buf_append(bytes, &tag, 1);
    buf_append(bytes, &wire, sizeof wire);
}

/* The value ends where msgpack-c says, whether it comes at once or a byte at a time. */
static void check_against_msgpack(const struct buf *bytes)
{
    auto_with(msgpack_unpacked_destroy) msgpack_unpacked value = {0};
    struct frame_scanner scanner = {0};
    size_t end = 0;

    require(msgpack_unpack_next(&value, (char *)bytes->data, bytes->size, &end) ==
            MSGPACK_UNPACK_SUCCESS);
    assert_int_equal(scan(bytes), end);
    for (size_t size = 1; size <= end; size++) {
        /* An exact copy, so that ASan sees a read past its end. */
        auto_free uint8_t *part = memcpy(mem_zalloc(size), bytes->data, size);

        assert_int_equal(frame_scan(&scanner, part, size, &failure), size < end ? 0 : end);
    }
    assert_int_equal(frame_scan(&scanner, bytes->data, bytes->size, &failure), end);
}

static void every_format_ends_where_msgpack_says(void **state)
{
    /* After any tag, these are lengths of 0, 3 and 259, or else values. */
    static const char *const lengths[] = {"00000000", "00000003", "00000103"};

    for (unsigned tag = 0; tag < 256; tag++) {
        for (size_t i = 0; i < ARRAY_SIZE(lengths) && tag != 0xc1; i++) {
            bool wide = tag == 0xc6 || tag == 0xc9 || tag == 0xdb || tag == 0xdd || tag == 0xdf;
            bool narrow = tag == 0xc4 || tag == 0xc7 || tag == 0xd9;
            auto_buf struct buf bytes = {0};

            add_repeated(&bytes, (uint8_t)tag, 1);
            wire_put_hex(&bytes, lengths[i] + (wide ? 0 : narrow ? 6 : 4));
            add_repeated(&bytes, 0x01, 600);
            check_against_msgpack(&bytes);
        }
    }
}

static void nested_values_end_where_msgpack_says(void **state)
{
    auto_buf struct buf bytes = {0};

    wire_put(&bytes, "[[], {}, [[['a']], {'k': {'$bin': 'c1dd'}, 'l': [1.5, -300, {}]}], [[0]]]");
    wire_put(&bytes, "'the next frame'");
    check_against_msgpack(&bytes);
}

static void size_is_limited(void **state)
{
    auto_buf struct buf bytes = {0};

    add_header(&bytes, 0xc6, RPC_FRAME_MAX - 5);
    add_repeated(&bytes, 0, RPC_FRAME_MAX - 5);
    assert_int_equal(scan(&bytes), RPC_FRAME_MAX);

    bytes.size = 0;
    add_header(&bytes, 0xc6, RPC_FRAME_MAX - 4);
    assert_refused(scan(&bytes), HUTCH_ERR_TOO_LARGE, "bytes");
    assert_refused(scan_hex("dbffffffff"), HUTCH_ERR_TOO_LARGE, "bytes");
}

static void values_are_limited(void **state)
{
    auto_buf struct buf bytes = {0};

    add_header(&bytes, 0xdd, RPC_FRAME_ITEMS_MAX);
    add_repeated(&bytes, 0xc0, RPC_FRAME_ITEMS_MAX);
    assert_int_equal(scan(&bytes), bytes.size);

    bytes.data[bytes.size - 1] = 0x91;
    assert_refused(scan(&bytes), HUTCH_ERR_TOO_LARGE, "values");
    assert_int_equal(scan_hex("de8000"), 0);
    assert_refused(scan_hex("de8001"), HUTCH_ERR_TOO_LARGE, "values");
    assert_refused(scan_hex("dd10000000"), HUTCH_ERR_TOO_LARGE, "values");
    assert_refused(scan_hex("df80000000"), HUTCH_ERR_TOO_LARGE, "values");
}

static void depth_is_limited(void **state)
{
    auto_buf struct buf bytes = {0};

    add_repeated(&bytes, 0x91, RPC_FRAME_DEPTH_MAX);
    add_repeated(&bytes, 0xc0, 1);
    check_against_msgpack(&bytes);

    bytes.data[RPC_FRAME_DEPTH_MAX] = 0x91;
    assert_refused(scan(&bytes), HUTCH_ERR_TOO_LARGE, "nested");
}

static void the_unused_tag_is_refused(void **state)
{
    assert_refused(scan_hex("9201c1"), HUTCH_ERR_INVALID_FRAME, "0xc1");
}

static void a_refusal_sticks(void **state)
{
    struct frame_scanner scanner = {0};

    for (int i = 0; i < 2; i++)
        assert_refused(frame_scan(&scanner, (const uint8_t *)"\xdd\x10\0\0\0", 5, &failure),
                       HUTCH_ERR_TOO_LARGE, "values");
}

int frame_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_ends_where_msgpack_says),
        cmocka_unit_test(nested_values_end_where_msgpack_says),
        cmocka_unit_test(size_is_limited),
        cmocka_unit_test(values_are_limited),
        cmocka_unit_test(depth_is_limited),
        cmocka_unit_test(the_unused_tag_is_refused),
        cmocka_unit_test(a_refusal_sticks),
    };

    return cmocka_run_group_tests_name("frame", tests, NULL, NULL);
}
