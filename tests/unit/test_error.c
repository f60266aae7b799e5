#include "unit.h"

static void context_goes_in_front(void **state)
{
    errno = ENOENT;
    assert_refused(error_path(&failure, "cannot open %s", "f"), HUTCH_ERR_NOT_FOUND, "open f");
    assert_refused(error_wrap(&failure, "step %d", 2), HUTCH_ERR_NOT_FOUND, "step 2");
    assert_string_equal(failure.message, "step 2: cannot open f: No such file or directory");
    assert_int_equal(failure.errnum, ENOENT);
}

static void long_context_does_not_push_out_the_cause(void **state)
{
    errno = ENOSPC;
    assert_refused(error_sys(&failure, "%1000s", "path"), HUTCH_ERR_NO_SPACE, "left on device");
}

static void a_message_may_quote_itself(void **state)
{
    (void)error_set(&failure, HUTCH_ERR_BUSY, "inner");
    assert_refused(
        error_set(&failure, HUTCH_ERR_PROTOCOL, "a long way round (%s)", failure.message),
        HUTCH_ERR_PROTOCOL, "round (inner)");
}

int error_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(context_goes_in_front),
        cmocka_unit_test(long_context_does_not_push_out_the_cause),
        cmocka_unit_test(a_message_may_quote_itself),
    };

    return cmocka_run_group_tests_name("error", tests, NULL, NULL);
}
