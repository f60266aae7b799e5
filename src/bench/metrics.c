#include "bench/metrics.h"

#include "base/mem.h"
#include "base/text.h"

#include <stdio.h>

#define STEPS "hutch_step_duration_seconds"
#define TURNS "hutch_loop_turn_cpu_seconds"
#define TURN_BUCKET TURNS "_bucket{le=\""
#define SLOW_TURN_S 0.002

json_t *metrics_read(struct session *session)
{
    const struct hutch_daemon_metrics_result *result;
    auto_free char *text = NULL;
    json_t *metrics;
    char *rest;

    if (session->no_metrics || !session_connected(session))
        return NULL;
    if (hutch_daemon_metrics(session->hutch, NULL, &result) < 0) {
        session->no_metrics = true;
        json_array_append_new(session->notes,
                              json_sprintf("without the daemon's own figures, since it said: %s",
                                           hutch_last_error(session->hutch)->message));
        return NULL;
    }
    text = mem_strdup(result->text);
    hutch_free(result);

    metrics = json_object();
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *value = strrchr(line, ' ');

        if (*line == '#' || !value)
            continue;
        *value++ = '\0';
        json_object_set_new(metrics, line, json_real(strtod(value, NULL)));
    }
    return metrics;
}

double metrics_value(const json_t *metrics, const char *series)
{
    return json_number_value(json_object_get(metrics, series));
}

double metrics_growth(const json_t *before, const json_t *after, const char *series)
{
    return metrics_value(after, series) - metrics_value(before, series);
}

/* The daemon gives steps as they first ran, with those of operations that overlapped in between. */
static void add_beside_its_kin(json_t *steps, json_t *step)
{
    json_t *operation = json_object_get(step, "operation");
    size_t at = json_array_size(steps);

    while (at > 0 &&
           !json_equal(json_object_get(json_array_get(steps, at - 1), "operation"), operation))
        at--;
    json_array_insert_new(steps, at ?: json_array_size(steps), step);
}

static json_t *compare_steps(const json_t *before, json_t *after)
{
    json_t *steps = json_array(), *unused;
    const char *series;

    json_object_foreach (after, series, unused) {
        double count = metrics_growth(before, after, series);
        char operation[64], step[64], sum[256];

        if (count < 1 || sscanf(series, STEPS "_count{operation=\"%63[^\"]\",step=\"%63[^\"]\"}",
                                operation, step) != 2)
            continue;
        snprintf(sum, sizeof sum, STEPS "_sum%s", strchr(series, '{'));
        add_beside_its_kin(steps, json_pack("{ss ss sI sf}", "operation", operation, "step", step,
                                            "count", (json_int_t)count, "mean_us",
                                            metrics_growth(before, after, sum) * 1e6 / count));
    }
    return steps;
}

/* Each bucket has the turns up to its bound, and they come in order. */
static json_t *compare_turns(const json_t *before, json_t *after)
{
    double count = metrics_growth(before, after, TURNS "_count"), quick = 0, longest_s = 0;
    const char *series;
    json_t *unused;

    json_object_foreach (after, series, unused) {
        double within = metrics_growth(before, after, series), bound_s;

        if (!text_starts(series, TURN_BUCKET))
            continue;
        bound_s = strtod(series + strlen(TURN_BUCKET), NULL);
        if (bound_s <= SLOW_TURN_S)
            quick = within;
        if (longest_s == 0 && within >= count)
            longest_s = bound_s;
    }
    return json_pack("{sI sI so*}", "count", (json_int_t)count, "over_2ms",
                     (json_int_t)(count - quick), "longest_within_us", json_real(longest_s * 1e6));
}

json_t *metrics_compare(const json_t *before, json_t *after)
{
    return json_pack("{sf so so}", "cpu_us", metrics_growth(before, after, METRIC_CPU) * 1e6,
                     "turns", compare_turns(before, after), "steps", compare_steps(before, after));
}
