/* What becomes of a guest's connection after its owner has closed it. */
#include "unit.h"

#undef fail /* cmocka's */
#include "gate/conn_internal.h"

#include <sys/socket.h>

static struct conn *conn;
static int guest;

static int set_up(void **state)
{
    int ends[2];

    gate.loop = ev_loop_new(EVBACKEND_POLL);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
        return -1;
    conn = conn_from_guest(ends[0]);
    guest = ends[1];
    return 0;
}

static int tear_down(void **state)
{
    close(guest);
    ev_run(gate.loop, 0);
    ev_loop_destroy(take_ptr(gate.loop));
    return 0;
}

static void close_and_let_time_pass(void)
{
    conn_close(conn);
    ev_invoke(gate.loop, &conn->linger, EV_TIMER);
}

static void a_guest_may_take_its_time_over_the_last_bytes(void **state)
{
    static uint8_t block[CONN_WRITE_MAX];
    size_t written = 0, arrived = 0;
    ssize_t size;

    while ((size = conn_write(conn, block, sizeof block)) > 0)
        written += (size_t)size;
    close_and_let_time_pass();
    while ((size = read(guest, block, sizeof block)) != 0) {
        arrived += (size_t)MAX(size, 0);
        ev_run(gate.loop, EVRUN_NOWAIT);
    }
    assert_int_equal(arrived, written);
}

static void but_is_not_listened_to_for_ever(void **state)
{
    close_and_let_time_pass();
    assert_int_equal(send(guest, "x", 1, MSG_NOSIGNAL), -1);
}

int conn_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_guest_may_take_its_time_over_the_last_bytes, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(but_is_not_listened_to_for_ever, set_up, tear_down),
    };

    return cmocka_run_group_tests_name("conn", tests, NULL, NULL);
}
