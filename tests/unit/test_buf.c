#include "unit.h"

#include <sys/socket.h>

static void it_is_a_queue_whatever_the_sizes(void **state)
{
    auto_buf struct buf queue = {0};
    uint64_t seed = 1, in = 0, out = 0;

    for (int round = 0; round < 2000; round++) {
        size_t size = roll(&seed, 700);
        uint8_t *room = buf_reserve(&queue, size);

        for (size_t i = 0; i < size; i++)
            room[i] = (uint8_t)(in++ % 251);
        queue.size += size;
        size = roll(&seed, queue.size + 1);
        for (size_t i = 0; i < size; i++)
            require(queue.data[i] == out++ % 251);
        buf_consume(&queue, size);
        assert_int_equal(queue.size, in - out);
    }
    assert_in_range(queue.capacity, 0, 16 * KiB);
}

static void it_holds_text(void **state)
{
    auto_buf struct buf text = {0};

    assert_string_equal(buf_text(&text), "");
    buf_printf(&text, "%300s", "abc");
    buf_append(&text, "def", 2);
    assert_int_equal(buf_keep_last(&text, 1000), 0);
    assert_int_equal(buf_keep_last(&text, 4), 298);
    assert_string_equal(buf_text(&text), "bcde");
}

static void a_large_one_gives_its_memory_back(void **state)
{
    auto_buf struct buf large = {0};

    buf_printf(&large, "%100000s", "");
    buf_consume(&large, large.size);
    assert_int_equal(large.capacity, 0);
}

static void it_reads_and_writes_pipes(void **state)
{
    auto_buf struct buf bytes = {0};
    int ends[2];

    require(pipe(ends) == 0);
    buf_printf(&bytes, "hello");
    assert_int_equal(buf_write(&bytes, ends[1]), 5);
    assert_int_equal(buf_read(&bytes, ends[0], 4), 4);
    assert_string_equal(buf_text(&bytes), "hell");
    close(ends[0]);
    close(ends[1]);
}

static void a_dead_socket_raises_no_signal(void **state)
{
    auto_buf struct buf bytes = {0};
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    close(ends[0]);
    buf_printf(&bytes, "hello");
    assert_true(buf_write(&bytes, ends[1]) == -1 && errno == EPIPE);
    assert_int_equal(bytes.size, 5);
    close(ends[1]);
}

static size_t count_in_memory(const struct buf *buf, uint8_t byte)
{
    size_t count = 0;

    for (size_t i = 0; i < buf->capacity; i++)
        count += buf->base[i] == byte;
    return count;
}

static void one_that_wipes_keeps_no_copy(void **state)
{
    auto_buf struct buf buf = {.wipes = true};
    uint8_t *start = buf_reserve(&buf, 200);

    memset(start, 0, buf.capacity);
    memset(start, 's', 200);
    buf.size = 200;
    buf_consume(&buf, 150);
    assert_int_equal(count_in_memory(&buf, 's'), 50);
    assert_ptr_equal(buf_reserve(&buf, buf.capacity - 50), start + 50);
    assert_int_equal(count_in_memory(&buf, 's'), 50);
    buf_fini(&buf);
    assert_true(buf.wipes);
}

int buf_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_that_wipes_keeps_no_copy),
        cmocka_unit_test(it_is_a_queue_whatever_the_sizes),
        cmocka_unit_test(it_holds_text),
        cmocka_unit_test(a_large_one_gives_its_memory_back),
        cmocka_unit_test(it_reads_and_writes_pipes),
        cmocka_unit_test(a_dead_socket_raises_no_signal),
    };

    return cmocka_run_group_tests_name("buf", tests, NULL, NULL);
}
