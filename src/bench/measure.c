#include "bench/measure.h"

#include "base/text.h"
#include "bench/metrics.h"

#include <assert.h>

#define FAILURES_IN_A_ROW_MAX 20
#define RELEASING_MAX 32

void measure_init(struct measure *measure, struct session *session)
{
    const struct bench_plan *plan = session->plan;

    *measure = (struct measure){
        .session = session,
        .create = {.image = plan->image,
                   .cpus = plan->cpus,
                   .memory_mib = plan->memory_mib,
                   .disk_mib = plan->disk_mib,
                   .labels = {&session->label, 1},
                   .ephemeral = true,
                   .no_pool = true},
        .argv = {plan->command ? "sh" : "true", "-c", plan->command},
        .command = {measure->argv, plan->command ? 3 : 1},
        .held = json_object(),
        .errors = json_array(),
        .figures = json_object(),
    };
}

void measure_fini(struct measure *measure)
{
    series_fini(&measure->latency);
    for (size_t i = 0; i < MEASURE_SERIES_MAX; i++) {
        series_fini(&measure->steps[i]);
        series_fini(&measure->sources[i]);
    }
    json_decref(measure->held);
    json_decref(measure->metrics_before);
    json_decref(measure->errors);
    json_decref(measure->figures);
}

void measure_begin(struct measure *measure)
{
    if (measure->began_ns)
        return;
    measure->metrics_before = metrics_read(measure->session);
    measure->began_ns = now_ns();
}

void measure_add(struct measure *measure, struct series *group, const char *name, uint64_t began_ns,
                 uint64_t ns)
{
    size_t i = 0;

    while (group[i].name && !text_equal(group[i].name, name)) {
        i++;
        assert(i < MEASURE_SERIES_MAX);
    }
    group[i].name = name;
    series_add(&group[i], began_ns - measure->began_ns, ns);
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

void measure_fail(struct measure *measure, const char *step, const char *code, const char *message,
                  uint64_t count)
{
    json_t *error;
    size_t i;

    measure->failures += count;
    json_array_foreach (measure->errors, i, error) {
        json_t *so_far = json_object_get(error, "count");

        if (text_equal(text_of(error, "step"), step) && text_equal(text_of(error, "code"), code)) {
            json_integer_set(so_far, json_integer_value(so_far) + (json_int_t)count);
            return;
        }
    }
    json_array_append_new(measure->errors,
                          json_pack("{ss ss sI so}", "step", step, "code", code, "count",
                                    (json_int_t)count, "message", report_text(message)));
}

int measure_blame(const struct measure *measure, struct error *err)
{
    const char *message = text_of(json_array_get(measure->errors, 0), "message");

    return error_set(err, HUTCH_ERR_CANCELLED, "%s", message ?: "interrupted");
}

bool measure_stopped(const struct measure *measure)
{
    return session_stopped(measure->session) || measure->failures_in_a_row >= FAILURES_IN_A_ROW_MAX;
}

uint32_t measure_fit(struct measure *measure, uint32_t wanted)
{
    uint32_t room = measure->session->room;
    uint32_t left = room - (uint32_t)MIN(json_object_size(measure->held), room);

    if (left == 0)
        measure->skipped = NO_ROOM;
    else if (left < wanted)
        session_note(measure->session, "%u sandboxes and not %u, to leave half of the free room",
                     left, wanted);
    return MIN(left, wanted);
}

static void on_released(void *arg, const struct hutch_error *error,
                        const struct hutch_empty *result)
{
    struct measure *measure = arg;

    measure->releasing--;
    if (error && error->code != HUTCH_ERR_SANDBOX_NOT_FOUND)
        measure_fail(measure, "destroy", hutch_code_name(error->code), error->message, 1);
}

void measure_release(struct measure *measure)
{
    struct session *session = measure->session;
    const char *id;
    json_t *unused;

    json_object_foreach (measure->held, id, unused) {
        if (hutch_sandbox_destroy_async(session->hutch, &(struct hutch_sandbox_ref){id},
                                        on_released, measure))
            measure->releasing++;
        while (measure->releasing >= RELEASING_MAX)
            session_pump(session, UINT64_MAX);
    }
    while (measure->releasing > 0)
        session_pump(session, UINT64_MAX);
    json_object_clear(measure->held);
}

static json_t *summarize(struct series *group)
{
    json_t *summaries = json_object();

    for (size_t i = 0; i < MEASURE_SERIES_MAX && group[i].name; i++)
        json_object_set_new(summaries, group[i].name, series_summary(&group[i]));
    return summaries;
}

static void report_rounds(struct measure *measure, json_t *result)
{
    double rounds = (double)series_count(&measure->latency), hits;
    json_t *sources = summarize(measure->sources);

    json_object_update_new(result, json_pack("{ss si so so so}", "loop",
                                             measure->rate > 0 ? "open" : "closed", "concurrency",
                                             measure->concurrency, "latency",
                                             series_summary(&measure->latency), "steps",
                                             summarize(measure->steps), "sources", sources));
    if (measure->rate > 0)
        json_object_set_new(result, "offered_per_s", json_real(measure->rate));
    if (measure->has_throughput)
        json_object_set_new(result, "per_s", json_real(rounds * 1e9 / (double)measure->busy_ns));
    hits = json_number_value(json_object_get(json_object_get(sources, "pool"), "count"));
    if (!measure->create.no_pool)
        json_object_set_new(result, "pool_hit_rate", json_real(hits / rounds));
    json_object_set(result, "figures", measure->figures);
    json_object_set_new(result, "curve", series_curve(&measure->latency));
    json_object_set_new(result, "timeline", series_timeline(&measure->latency));
}

void measure_report(struct measure *measure, json_t *result)
{
    size_t rounds = series_count(&measure->latency);
    json_t *after = measure->metrics_before && rounds ? metrics_read(measure->session) : NULL;

    if (measure->failures_in_a_row >= FAILURES_IN_A_ROW_MAX)
        session_note(measure->session, "gave up after %d failures in a row", FAILURES_IN_A_ROW_MAX);
    if (measure->skipped)
        json_object_set_new(result, "skipped", json_string(measure->skipped));
    json_object_set(result, "errors", measure->errors);
    if (rounds > 0)
        report_rounds(measure, result);
    if (after)
        json_object_set_new(result, "daemon", metrics_compare(measure->metrics_before, after));
    json_decref(after);
}
