#include "bench/bench.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "bench/cases.h"
#include "bench/hardware.h"
#include "bench/leaks.h"
#include "bench/room.h"
#include "rpc/encode.h"
#include "rpc/schema.h"

#include <sys/prctl.h>

#define RATE_MIN 0.001

static uint32_t cases_named(const char *name)
{
    uint32_t named = 0;

    for (size_t i = 0; i < case_count; i++) {
        const char *rest = name + strcspn(name, ":");
        size_t size = (size_t)(rest - name);

        if (strlen(cases[i].scenario) == size && text_starts(name, cases[i].scenario) &&
            (!*rest || text_equal(rest + 1, cases[i].variant)))
            named |= 1U << i;
    }
    return named;
}

int bench_choose(struct bench_plan *plan, const char *name, struct error *err)
{
    if (!cases_named(name))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "unknown scenario '%s'", name);
    plan->cases |= cases_named(name);
    return 0;
}

static int check_most(const char *flag, uint32_t value, uint32_t most, struct error *err)
{
    if (value > most)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "--%s may be at most %u", flag, most);
    return 0;
}

/* A flag that none of the chosen cases takes would leave its user believing that it had. */
static int check_heeded(const struct bench_plan *plan, struct error *err)
{
    const struct {
        const char *flag;
        bool given;
        const char *takers;
    } flags[] = {
        {"rate", plan->rate > 0, "rpc:ping, exec, churn, egress"},
        {"concurrency", plan->concurrency > 0, "rpc:ping, exec, churn, density, egress"},
        {"duration", plan->duration_ms > 0, "rpc, exec, churn, density, egress"},
        {"count", plan->count > 0, "burst, fork, density"},
        {"url", plan->url != NULL, "egress"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
        auto_free char *names = mem_strdup(flags[i].takers);
        uint32_t takers = 0;

        for (char *rest = names, *name; (name = strsep(&rest, ", "));)
            takers |= cases_named(name);
        if (flags[i].given && !(plan->cases & takers))
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "--%s is only for %s", flags[i].flag,
                             flags[i].takers);
    }
    return 0;
}

int bench_check(struct bench_plan *plan, struct error *err)
{
    uint32_t egress = cases_named("egress");

    if (check_most("rounds", plan->rounds, BENCH_ROUNDS_MAX, err) < 0 ||
        check_most("concurrency", plan->concurrency, BENCH_CONCURRENCY_MAX, err) < 0 ||
        check_most("count", plan->count, BENCH_COUNT_MAX, err) < 0)
        return -1;
    if (plan->rate > 0 && plan->rate < RATE_MIN)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "--rate must be at least %g", RATE_MIN);
    if (!plan->cases)
        plan->cases = plan->url ? UINT32_MAX : ~egress;
    if (plan->cases & egress && !plan->url)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "egress needs --url, of a server that you may put under load");
    if (check_heeded(plan, err) < 0)
        return -1;
    return plan->url ? egress_check_url(plan->url, err) : 0;
}

static bool needs_sandboxes(const struct bench_plan *plan)
{
    return (plan->cases & ~cases_named("rpc")) != 0;
}

static int describe_daemon(struct session *session, struct error *err)
{
    const struct hutch_daemon_info_result *info;

    if (hutch_daemon_info(session->hutch, NULL, &info) < 0)
        return session_blame(session, err);
    json_object_set_new(session->report, "daemon",
                        json_pack("{ss ss ss ss ss}", "version", info->version, "backend",
                                  info->backend, "backend_version", info->backend_version,
                                  "isolation", rpc_enum_name(&rpc_enum_isolation, info->isolation),
                                  "guest_kernel", info->kernel));
    hutch_free(info);
    return 0;
}

/* The first sandbox pays for the template, and tells how large each is. */
static int try_sandbox(struct session *session, struct error *err)
{
    const struct hutch_sandbox *model;
    struct measure measure;
    int status;

    session_announce(session, "first sandbox", NULL);
    measure_init(&measure, session);
    status = case_prepare_subject(&measure) ? room_survey(session, measure.subject, err)
                                            : measure_blame(&measure, err);
    measure_release(&measure);
    measure_fini(&measure);
    if (status < 0)
        return error_wrap(err, "cannot try a first sandbox");

    model = session->model;
    json_object_set_new(session->report, "sandbox",
                        json_pack("{ss si si si so si si}", "image", model->image, "cpus",
                                  model->cpus, "memory_mib", model->memory_mib, "disk_mib",
                                  model->disk_mib, "command",
                                  report_text(session->plan->command ?: "true"), "pool_size",
                                  session->pool_size, "most_at_once", session->room));
    return 0;
}

static json_t *run_case(struct session *session, const struct bench_case *chosen)
{
    json_t *result = json_pack("{ss ss ss}", "scenario", chosen->scenario, "variant",
                               chosen->variant, "about", chosen->about);
    struct measure measure;

    session_announce(session, chosen->scenario, chosen->variant);
    measure_init(&measure, session);
    measure.create.no_pool = !chosen->pooled;
    if (chosen->pooled && session->pool_size == 0) {
        measure.skipped = "this image and size have no pool; see 'hutch pool set'";
    } else {
        room_await_pool(session);
        chosen->run(&measure, chosen);
    }
    /* The daemon's figures are read first, so that clearing up is no part of them. */
    measure_report(&measure, result);
    measure_release(&measure);
    measure_fini(&measure);
    return result;
}

static json_t *run_cases(struct session *session)
{
    const struct bench_plan *plan = session->plan;
    json_t *results = json_array(), *before = leaks_census(session), *leaks;
    bool clean = true;

    for (size_t i = 0; i < case_count && !session_stopped(session); i++) {
        json_t *result = plan->cases & 1U << i ? run_case(session, &cases[i]) : NULL;

        clean &= json_array_size(json_object_get(result, "errors")) == 0;
        if (result)
            json_array_append_new(results, result);
    }
    json_object_set_new(session->report, "results", results);

    session_announce(session, "leaks", NULL);
    leaks = leaks_check(session, before);
    json_decref(before);
    json_object_set_new(session->report, "leaks", leaks ?: json_array());
    return json_string(!session_connected(session)    ? "disconnected"
                       : *plan->stop                  ? "interrupted"
                       : !clean || leaks_found(leaks) ? "faults"
                                                      : "ok");
}

json_t *bench_run(struct hutch *hutch, const struct bench_plan *plan, struct error *err)
{
    auto_with(session_fini) struct session session;

    /* Or each round of an open loop would begin some 50 µs late. */
    prctl(PR_SET_TIMERSLACK, 1);
    session_init(&session, hutch, plan);
    json_object_set_new(session.report, "time_ms", json_integer((json_int_t)clock_unix_ms()));
    json_object_set_new(session.report, "host", hardware_describe());
    if (describe_daemon(&session, err) < 0 ||
        (needs_sandboxes(plan) && try_sandbox(&session, err) < 0))
        return NULL;
    json_object_set_new(session.report, "outcome", run_cases(&session));
    json_object_set(session.report, "notes", session.notes);
    return json_incref(session.report);
}
