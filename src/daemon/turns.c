#include "daemon/turns.h"

#include "base/clock.h"
#include "base/scope.h"

#define READING_LASTS_NS 100000

static void on_woken(struct ev_loop *loop)
{
    struct turns *turns = ev_userdata(loop);

    turns->began_ns = clock_read_ns(CLOCK_MONOTONIC);
}

static void on_waiting(struct ev_loop *loop)
{
    struct turns *turns = ev_userdata(loop);
    uint64_t now_ns = clock_read_ns(CLOCK_MONOTONIC);
    uint64_t wall_ns = now_ns - turns->began_ns, cpu_ns = wall_ns;

    if (now_ns - turns->read_at_ns > READING_LASTS_NS) {
        uint64_t before_ns = turns->cpu_ns;

        turns->read_at_ns = now_ns;
        turns->cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        cpu_ns = MIN(wall_ns, turns->cpu_ns - before_ns);
    }
    histogram_add(&turns->wall, wall_ns);
    histogram_add(&turns->cpu, cpu_ns);
    turns->longest_wall_ns = MAX(turns->longest_wall_ns, wall_ns);
    turns->longest_cpu_ns = MAX(turns->longest_cpu_ns, cpu_ns);
}

void turns_start(struct turns *turns, struct ev_loop *loop)
{
    turns->began_ns = turns->read_at_ns = clock_read_ns(CLOCK_MONOTONIC);
    turns->cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    ev_set_userdata(loop, turns);
    ev_set_loop_release_cb(loop, on_waiting, on_woken);
}

void turns_stop(struct ev_loop *loop)
{
    ev_set_loop_release_cb(loop, NULL, NULL);
}
