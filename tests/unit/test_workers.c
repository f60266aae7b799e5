#include "unit.h"

#include "base/workers.h"

#include <pthread.h>

#define THREADS 4

struct task {
    struct job job;
    pthread_t ran_on;
    unsigned place, repeats;
    bool fails;
};

static struct ev_loop *loop;
static struct workers *workers;
static pthread_barrier_t meeting;
static unsigned started, finished;

static int set_up(void **state)
{
    loop = ev_loop_new(0);
    started = finished = 0;
    return 0;
}

static int tear_down(void **state)
{
    workers_free(take_ptr(workers));
    ev_loop_destroy(loop);
    return 0;
}

static int take_place(struct job *job, struct error *err)
{
    struct task *task = container_of(job, struct task, job);

    task->ran_on = pthread_self();
    task->place = started++;
    return task->fails ? error_set(err, HUTCH_ERR_NO_SPACE, "full") : 0;
}

static int meet_the_others(struct job *job, struct error *err)
{
    pthread_barrier_wait(&meeting);
    return 0;
}

static void on_done(struct job *job, const struct error *err)
{
    struct task *task = container_of(job, struct task, job);

    assert_false(pthread_equal(task->ran_on, pthread_self()));
    assert_int_equal(err ? err->code : 0, task->fails ? HUTCH_ERR_NO_SPACE : 0);
    finished++;
    if (task->repeats > 0) {
        task->repeats--;
        workers_submit(workers, job);
    }
}

static void one_thread_is_a_serial_queue(void **state)
{
    static struct task tasks[200];

    workers = workers_new(loop, "test", 1, &failure);
    for (size_t i = 0; i < ARRAY_SIZE(tasks); i++) {
        tasks[i] = (struct task){{take_place, on_done}, .fails = i % 3 == 0};
        workers_submit(workers, &tasks[i].job);
    }
    assert_int_equal(finished, 0);
    while (finished < ARRAY_SIZE(tasks))
        ev_run(loop, EVRUN_ONCE);
    for (size_t i = 0; i < ARRAY_SIZE(tasks); i++)
        assert_int_equal(tasks[i].place, i);
}

static void several_threads_work_at_once(void **state)
{
    static struct task tasks[THREADS];

    pthread_barrier_init(&meeting, NULL, THREADS);
    workers = workers_new(loop, "test", THREADS, &failure);
    for (size_t i = 0; i < THREADS; i++) {
        tasks[i] = (struct task){{meet_the_others, on_done}};
        workers_submit(workers, &tasks[i].job);
    }
    while (finished < THREADS)
        ev_run(loop, EVRUN_ONCE);
    assert_int_equal(finished, THREADS);
    pthread_barrier_destroy(&meeting);
}

static void freeing_finishes_even_the_jobs_that_follow(void **state)
{
    struct task task = {{take_place, on_done}, .repeats = 9};

    workers = workers_new(loop, "test", THREADS, &failure);
    workers_submit(workers, &task.job);
    workers_free(workers);
    workers = NULL;
    assert_int_equal(finished, 10);
}

int workers_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(one_thread_is_a_serial_queue, set_up, tear_down),
        cmocka_unit_test_setup_teardown(several_threads_work_at_once, set_up, tear_down),
        cmocka_unit_test_setup_teardown(freeing_finishes_even_the_jobs_that_follow, set_up,
                                        tear_down),
    };

    return cmocka_run_group_tests_name("workers", tests, NULL, NULL);
}
