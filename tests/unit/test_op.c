#include "unit.h"

#include "base/log.h"
#include "base/op.h"

#include <semaphore.h>

static const struct error full = {HUTCH_ERR_NO_SPACE}, stop = {HUTCH_ERR_CANCELLED};

static struct engine engine;
static struct op subject;
static struct buf trace;
static enum hutch_code outcome;
static sem_t gate;

/* Each step writes its name in the trace, and its undo writes it with a minus. */
static void note(const struct op *op)
{
    buf_printf(&trace, "%s%s ", op->undoing ? "-" : "",
               op->plan.steps[op->undoing ? op->at : op->at - 1].name);
}

static void run_ok(struct op *op)
{
    op_done(op, NULL);
    note(op); /* after, to show that the next step did not run inside op_done() */
}

static void run_fail(struct op *op)
{
    note(op);
    op_done(op, &full);
}

static void run_hang(struct op *op)
{
    note(op);
}

static void on_cancel(struct op *op)
{
    buf_printf(&trace, "cancel ");
}

static int work_ok(struct op *op, struct error *err)
{
    note(op);
    return 0;
}

static int work_fail(struct op *op, struct error *err)
{
    note(op);
    *err = full;
    return -1;
}

static int work_at_gate(struct op *op, struct error *err)
{
    sem_wait(&gate);
    return work_fail(op, err);
}

static void on_done(struct op *op, const struct error *err)
{
    buf_printf(&trace, "done");
    outcome = err ? err->code : 0;
}

static int set_up(void **state)
{
    engine = (struct engine){.loop = ev_loop_new(0), .time_scale = 1};
    engine.workers = workers_new(engine.loop, "test", 2, &failure);
    op_init(&subject, &engine, "test");
    log_threshold = LOG_LEVEL_ERROR;
    return sem_init(&gate, 0, 0);
}

static int tear_down(void **state)
{
    workers_free(engine.workers);
    ev_loop_destroy(engine.loop);
    buf_fini(&trace);
    log_threshold = LOG_LEVEL_INFO;
    return sem_destroy(&gate);
}

static void run_ready(void)
{
    ev_run(engine.loop, EVRUN_NOWAIT);
}

static void expect_end(const char *steps, enum hutch_code code)
{
    for (run_ready(); op_busy(&subject);)
        ev_run(engine.loop, EVRUN_ONCE);
    assert_string_equal(buf_text(&trace), steps);
    assert_int_equal(outcome, code);
    assert_false(ev_is_active(&subject.timer));
    buf_fini(&trace);
}

static const struct step smooth[] = {
    {"a", .run = run_ok, .undo = run_ok, .timeout_ms = 60000},
    {"b", .run = run_ok},
    {"c", .work = work_ok, .undo_work = work_fail},
    {"d", .run = run_ok, .undo = run_ok},
};

static const struct step hanging[] = {
    {"a", .run = run_ok, .undo = run_ok},
    {"b", .run = run_hang, .cancel = on_cancel, .undo = run_ok, .timeout_ms = 60000},
    {"c", .run = run_ok, .undo = run_ok},
};

static void steps_run_in_order_from_the_loop(void **state)
{
    op_start(&subject, PLAN(smooth), on_done);
    assert_true(op_busy(&subject) && trace.size == 0);
    expect_end("a b c d done", 0);
}

static void a_failure_undoes_in_reverse_and_is_the_one_reported(void **state)
{
    static const struct step steps[] = {
        {"a", .work = work_ok, .undo_work = work_ok}, {"b", .run = run_ok},
        {"c", .run = run_ok, .undo = run_fail},       {"d", .work = work_fail, .undo = run_ok},
        {"e", .run = run_ok, .undo = run_ok},
    };

    op_start(&subject, PLAN(steps), on_done);
    expect_end("a b c d -d -c -a done", HUTCH_ERR_NO_SPACE);
    assert_string_equal(subject.failed_step, "d");

    op_start(&subject, PLAN(smooth), on_done);
    expect_end("a b c d done", 0);
}

static void a_whole_undo_neither_fails_nor_is_cancelled(void **state)
{
    op_undo(&subject, PLAN(smooth), on_done);
    op_cancel(&subject, &stop);
    assert_int_equal(trace.size, 0);
    expect_end("-d -c -a done", 0);
}

static void a_cancel_stops_the_running_step(void **state)
{
    op_start(&subject, PLAN(hanging), on_done);
    run_ready();
    op_cancel(&subject, &stop);
    op_cancel(&subject, &full);
    assert_string_equal(buf_text(&trace), "a b cancel ");
    expect_end("a b cancel -b -a done", HUTCH_ERR_CANCELLED);
    op_cancel(&subject, &stop);
    assert_false(op_busy(&subject));
}

static void a_cancel_between_steps_starts_no_more(void **state)
{
    op_start(&subject, PLAN(hanging), on_done);
    op_cancel(&subject, &stop);
    expect_end("done", HUTCH_ERR_CANCELLED);

    op_start(&subject, PLAN(hanging), on_done);
    run_ready();
    op_done(&subject, NULL);
    op_cancel(&subject, &stop);
    expect_end("a b -b -a done", HUTCH_ERR_CANCELLED);
}

static void a_cancel_waits_for_a_worker(void **state)
{
    static const struct step steps[] = {{"a", .work = work_at_gate, .undo = run_ok}};

    op_start(&subject, PLAN(steps), on_done);
    run_ready();
    op_cancel(&subject, &stop);
    run_ready();
    sem_post(&gate);
    expect_end("a -a done", HUTCH_ERR_CANCELLED);
}

static void a_timeout_is_a_cancel(void **state)
{
    engine.time_scale = 1e-5;
    op_start(&subject, PLAN(hanging), on_done);
    expect_end("a b cancel -b -a done", HUTCH_ERR_TIMEOUT);
    assert_string_equal(subject.failed_step, "b");
}

static void start_again(struct op *op, const struct error *err)
{
    op_start(op, PLAN(smooth), on_done);
    buf_printf(&trace, "again ");
}

static void the_callback_may_start_the_next_operation(void **state)
{
    op_start(&subject, (struct plan){smooth, 1}, start_again);
    expect_end("a again a b c d done", 0);
}

int op_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(steps_run_in_order_from_the_loop, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_failure_undoes_in_reverse_and_is_the_one_reported, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_whole_undo_neither_fails_nor_is_cancelled, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_cancel_stops_the_running_step, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_cancel_between_steps_starts_no_more, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_cancel_waits_for_a_worker, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_timeout_is_a_cancel, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_callback_may_start_the_next_operation, set_up,
                                        tear_down),
    };

    return cmocka_run_group_tests_name("op", tests, NULL, NULL);
}
