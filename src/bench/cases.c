#include "bench/cases.h"

#include "bench/room.h"
#include "bench/steps.h"

#define PING_WARM_UP 100
#define EXEC_WARM_UP 2
#define PIPELINE_DEPTH 100
#define BOOT_ROOM 3 /* the original, its copy, and the one that boots */
#define BURST_COUNT 16
#define FORK_COUNT 4
#define FORK_COUNT_MAX 256
#define CHURN_MS 20000
#define CHURN_CLIENTS_PER_CPU 2

/* clang-format off */
#define TIMED(name) {#name, step_##name, .timed = true}
#define UNTIMED(name) {#name, step_##name}
#define DESTROY {"destroy", step_destroy, .always = true}

static const struct bench_step
    ping[]       = {TIMED(ping), {0}},
    exec[]       = {TIMED(run), {0}},
    arrive[]     = {TIMED(create), TIMED(run), {0}},
    cycle[]      = {TIMED(create), TIMED(run), DESTROY, {0}},
    branch[]     = {TIMED(fork), TIMED(run), DESTROY, {0}},
    to_disk[]    = {TIMED(suspend), UNTIMED(resume), UNTIMED(run), {0}},
    from_disk[]  = {UNTIMED(suspend), TIMED(resume), TIMED(run), {0}},
    to_pause[]   = {TIMED(pause), UNTIMED(resume), UNTIMED(run), {0}},
    from_pause[] = {UNTIMED(pause), TIMED(resume), TIMED(run), {0}},
    subject[]    = {UNTIMED(create), UNTIMED(adopt), UNTIMED(run), {0}},
    seed[]       = {UNTIMED(create), UNTIMED(adopt), UNTIMED(pause), {0}},
    copy[]       = {UNTIMED(fork), UNTIMED(adopt), UNTIMED(pause), {0}};
/* clang-format on */

static bool rehearse(struct measure *measure, const struct bench_step *script, uint32_t rounds)
{
    return load_run(measure, &(struct load){script, 1, rounds, .rehearsal = true});
}

bool case_prepare_subject(struct measure *measure)
{
    return rehearse(measure, subject, 1);
}

static uint32_t rounds_of(const struct measure *measure, const struct bench_case *self)
{
    return measure->session->plan->rounds ?: self->rounds;
}

struct load case_steady_load(struct measure *measure, const struct bench_case *self)
{
    const struct bench_plan *plan = measure->session->plan;

    measure->has_throughput = true;
    return (struct load){
        .script = self->script,
        .concurrency = plan->concurrency ?: (plan->rate > 0 ? BENCH_CONCURRENCY_MAX : 1),
        .rounds = plan->rounds ?: (plan->duration_ms ? BENCH_ROUNDS_MAX : self->rounds),
        .duration_ms = plan->duration_ms,
        .rate = plan->rate,
    };
}

static void run_ping(struct measure *measure, const struct bench_case *self)
{
    struct load load = case_steady_load(measure, self);

    if (rehearse(measure, ping, PING_WARM_UP))
        load_run(measure, &load);
}

static void run_pipelined(struct measure *measure, const struct bench_case *self)
{
    struct load load = case_steady_load(measure, self);

    load.concurrency = PIPELINE_DEPTH;
    load.rate = 0;
    load_run(measure, &load);
}

static void run_exec(struct measure *measure, const struct bench_case *self)
{
    struct load load = case_steady_load(measure, self);

    if (case_prepare_subject(measure) && rehearse(measure, exec, EXEC_WARM_UP))
        load_run(measure, &load);
}

/* Each wave finds the pool full, and so a host that is not busy refilling it. */
static void run_waves(struct measure *measure, const struct bench_case *self, uint32_t size)
{
    for (uint32_t i = 0; size > 0 && i < rounds_of(measure, self) && !measure_stopped(measure);
         i++) {
        room_await_pool(measure->session);
        load_run(measure, &(struct load){self->script, size, size});
        measure_release(measure);
    }
}

static void run_create(struct measure *measure, const struct bench_case *self)
{
    run_waves(measure, self, 1);
}

static uint32_t count_of(struct measure *measure, uint32_t usual, uint32_t most)
{
    uint32_t count = measure->session->plan->count ?: usual;

    if (count > most)
        session_note(measure->session,
                     "%u sandboxes and not %u, which is more than can be asked for at once", most,
                     count);
    return measure_fit(measure, MIN(count, most));
}

static void run_burst(struct measure *measure, const struct bench_case *self)
{
    measure->has_throughput = true;
    run_waves(measure, self, count_of(measure, BURST_COUNT, BENCH_CONCURRENCY_MAX));
}

/*
 * Making the daemon boot a template would push someone else's out of its cache. So this boots the
 * disk of a fork's snapshot, which goes when the paused copy does.
 */
static void run_boot(struct measure *measure, const struct bench_case *self)
{
    if (measure->session->room < BOOT_ROOM) {
        measure->skipped = NO_ROOM;
        return;
    }
    measure->copies = 1;
    if (!rehearse(measure, seed, 1) || !rehearse(measure, copy, 1))
        return;
    measure->create = (struct hutch_sandbox_create_params){
        .labels = measure->create.labels,
        .ephemeral = true,
        .no_pool = true,
        .snapshot = measure->snapshot,
        .cold = true,
    };
    load_run(measure, &(struct load){self->script, 1, rounds_of(measure, self)});
}

static void run_churn(struct measure *measure, const struct bench_case *self)
{
    const struct bench_plan *plan = measure->session->plan;
    uint32_t clients = CHURN_CLIENTS_PER_CPU * (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
    struct load load = case_steady_load(measure, self);

    if (!plan->rounds && !plan->duration_ms)
        load.duration_ms = CHURN_MS;
    if (!plan->concurrency)
        load.concurrency =
            MIN(plan->rate > 0 ? measure->session->room : clients, BENCH_CONCURRENCY_MAX);
    load.concurrency = measure_fit(measure, load.concurrency);
    load_run(measure, &load);
}

static void run_fork(struct measure *measure, const struct bench_case *self)
{
    if (!case_prepare_subject(measure))
        return;
    measure->copies = count_of(measure, FORK_COUNT, FORK_COUNT_MAX);
    if (measure->copies == 0)
        return;
    json_object_set_new(measure->figures, "copies", json_integer(measure->copies));
    load_run(measure, &(struct load){self->script, 1, rounds_of(measure, self)});
}

static void run_sleep(struct measure *measure, const struct bench_case *self)
{
    if (case_prepare_subject(measure))
        load_run(measure, &(struct load){self->script, 1, rounds_of(measure, self)});
}

const struct bench_case cases[] = {
    {"rpc", "ping", run_ping, ping, 10000, .about = "A ping's round trip."},
    {"rpc", "pipelined", run_pipelined, ping, 200000, .about = "The same, with 100 under way."},
    {"exec", "warm", run_exec, exec, 200, .about = "The command, in a sandbox that has run it."},
    {"create", "pool", run_create, cycle, 20, .pooled = true,
     .about = "From a create until the command has exited, with the pool full."},
    {"create", "restore", run_create, cycle, 20,
     .about = "From a create until the command has exited, by restoring the template."},
    {"create", "boot", run_boot, cycle, 3,
     .about = "From a create until the command has exited, by booting a kernel."},
    {"burst", "pooled", run_burst, arrive, 3, .pooled = true,
     .about = "Many creates at once, each until its command has exited. The pool starts full."},
    {"burst", "unpooled", run_burst, arrive, 3,
     .about = "Many creates at once, each until its command has exited, without the pool."},
    {"churn", "pooled", run_churn, cycle, BENCH_ROUNDS_MAX, .pooled = true,
     .about = "Create, run and destroy without a rest. The rate includes the destroy."},
    {"churn", "unpooled", run_churn, cycle, BENCH_ROUNDS_MAX,
     .about = "Create, run and destroy without a rest, and without the pool."},
    {"fork", "running", run_fork, branch, 5,
     .about = "From a fork until the command has exited in every copy."},
    {"suspend", "suspend", run_sleep, to_disk, 5, .about = "Until the sandbox is on disk."},
    {"suspend", "resume", run_sleep, from_disk, 5,
     .about = "From disk until the command has exited."},
    {"suspend", "pause", run_sleep, to_pause, 20, .about = "Until it has stopped, in memory."},
    {"suspend", "unpause", run_sleep, from_pause, 20,
     .about = "From a pause until the command has exited."},
    {"density", "idle", density_run, arrive,
     .about = "Creates that all stay, each until its command has exited; then what they cost."},
    {"egress", "inspected", egress_run_inspected, egress_script, 20,
     .about = "curl fetches the URL, and the gate inspects the request."},
    {"egress", "opaque", egress_run_opaque, egress_script, 20,
     .about = "curl fetches the URL, and the gate only relays."},
};

const size_t case_count = ARRAY_SIZE(cases);

_Static_assert(ARRAY_SIZE(cases) <= 32, "a plan has a bit for each");
