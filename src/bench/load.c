#include "bench/load.h"

#include "base/mem.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

/* An open loop that is this far behind will not catch up. */
#define OVERDUE_NS (30 * NS_PER_S)

struct drive {
    struct measure *measure;
    const struct load *load;
    struct list active;
    uint32_t active_count, started, planned;
    uint64_t began_ns;
    bool cancelled;
};

void round_lap(struct round *round, const char *name, uint64_t ns)
{
    assert(round->lap_count < ROUND_LAPS_MAX);
    round->laps[round->lap_count].name = name;
    round->laps[round->lap_count++].ns = ns;
}

void round_fail(struct round *round, const char *code, const char *message)
{
    if (!round->failed && !round->drive->cancelled) {
        measure_fail(round->measure, round->step->name, code, message, 1);
        round->measure->failures_in_a_row++;
    }
    round->failed = true;
}

void round_await(struct round *round, uint32_t call)
{
    const struct hutch_error *error = hutch_last_error(round->measure->session->hutch);

    if (call) {
        buf_append(&round->calls, &call, sizeof call);
        round->pending++;
    } else {
        round_fail(round, hutch_code_name(error->code), error->message);
    }
}

static void record(const struct round *round)
{
    struct measure *measure = round->measure;
    uint64_t ns = round->to_ns - round->from_ns;

    series_add(&measure->latency, round->from_ns - measure->began_ns, ns);
    if (round->source)
        measure_add(measure, measure->sources, round->source, round->from_ns, ns);
    /* The only step would just repeat the latency. */
    for (size_t i = 0; i < round->lap_count && round->lap_count > 1; i++)
        measure_add(measure, measure->steps, round->laps[i].name, round->from_ns,
                    round->laps[i].ns);
}

static void finish(struct round *round)
{
    if (!round->failed)
        round->measure->failures_in_a_row = 0;
    if (!round->failed && !round->drive->load->rehearsal)
        record(round);
    round->drive->active_count--;
    list_remove(&round->node);
    buf_fini(&round->sandboxes);
    buf_fini(&round->calls);
    free(round);
}

/* Goes on until a step has something to wait for. */
static void advance(struct round *round)
{
    for (; round->step->name; round->step++) {
        if (round->failed && !round->step->always)
            continue;
        round->calls.size = 0;
        round->step_ns = now_ns();
        if (round->step->timed && !round->from_ns)
            round->from_ns = round->step_ns;
        round->step->start(round);
        if (round->pending > 0)
            return;
    }
    finish(round);
}

void round_answer(struct round *round, const struct hutch_error *error)
{
    uint64_t now = now_ns();

    if (error)
        round_fail(round, hutch_code_name(error->code), error->message);
    if (--round->pending > 0)
        return;
    round_lap(round, round->step->name, now - round->step_ns);
    if (round->step->timed)
        round->to_ns = now;
    round->step++;
    advance(round);
}

/* When the next round should start. In a closed loop, that is always already. */
static uint64_t appointment_ns(const struct drive *drive)
{
    double rate = drive->load->rate;

    return rate > 0 ? drive->began_ns + (uint64_t)(drive->started * 1e9 / rate) : 0;
}

static void launch(struct drive *drive)
{
    struct round *round = mem_new(struct round);

    round->measure = drive->measure;
    round->drive = drive;
    round->step = drive->load->script;
    round->from_ns = appointment_ns(drive);
    if (round->from_ns)
        round_lap(round, "late", now_ns() - round->from_ns);
    list_append(&drive->active, &round->node);
    drive->active_count++;
    drive->started++;
    advance(round);
}

static void cancel(struct drive *drive)
{
    drive->cancelled = true;
    list_each (round, &drive->active, struct round, node) {
        const uint32_t *calls = (const uint32_t *)round->calls.data;

        round->failed = true;
        for (size_t i = 0; i < round->calls.size / sizeof *calls && !round->step->always; i++)
            hutch_cancel(drive->measure->session->hutch, calls[i]);
    }
}

static uint32_t plan_rounds(const struct load *load)
{
    if (load->rate > 0 && load->duration_ms)
        return (uint32_t)fmin(ceil(load->rate * (double)load->duration_ms / 1e3), load->rounds);
    return load->rounds;
}

/* Gives up the rounds that have not started, if it is time to. */
static void revise_plan(struct drive *drive, uint64_t now)
{
    const struct load *load = drive->load;
    bool open = load->rate > 0;
    bool overdue = open && now > appointment_ns(drive) + OVERDUE_NS;
    bool expired = !open && load->duration_ms && drive->started > 0 &&
                   (now - drive->began_ns) / NS_PER_MS >= load->duration_ms;

    if (overdue && drive->started < drive->planned)
        measure_fail(drive->measure, "late", "overdue",
                     "never started, since the rounds before were 30 s behind; lower the rate",
                     drive->planned - drive->started);
    if (overdue || expired || measure_stopped(drive->measure))
        drive->planned = drive->started;
}

static bool may_launch(const struct drive *drive)
{
    return drive->started < drive->planned && drive->active_count < drive->load->concurrency &&
           !measure_stopped(drive->measure);
}

bool load_run(struct measure *measure, const struct load *load)
{
    struct drive drive = {measure, load, LIST_INITIALIZER(drive.active)};
    struct session *session = measure->session;
    uint64_t failures = measure->failures;

    if (!load->rehearsal) {
        measure_begin(measure);
        measure->concurrency = load->concurrency;
        measure->rate = load->rate;
    }
    drive.planned = plan_rounds(load);
    drive.began_ns = now_ns();
    for (;;) {
        uint64_t now = now_ns();

        session_progress(session, "%zu done, %u under way, %" PRIu64 " failed, %" PRIu64 " s",
                         series_count(&measure->latency), drive.active_count, measure->failures,
                         (uint64_t)((now - (measure->began_ns ?: drive.began_ns)) / NS_PER_S));
        revise_plan(&drive, now);
        if (*session->plan->stop && !drive.cancelled)
            cancel(&drive);
        while (may_launch(&drive) && appointment_ns(&drive) <= now)
            launch(&drive);
        if (drive.active_count == 0 && !may_launch(&drive))
            break;
        session_pump(session, may_launch(&drive) ? appointment_ns(&drive) : UINT64_MAX);
    }

    /* The last round of an open loop has its interval too, or the rate would come out too high. */
    if (!load->rehearsal)
        measure->busy_ns += MAX(now_ns(), appointment_ns(&drive)) - drive.began_ns;
    return measure->failures == failures && !measure_stopped(measure);
}
