#include "bench/series.h"

#include <math.h>

#define STRETCHES 60
#define CURVE_GROWTH 1.25

struct sample {
    uint64_t at_ns, ns;
};

void series_add(struct series *series, uint64_t at_ns, uint64_t ns)
{
    buf_append(&series->samples, &(struct sample){at_ns, ns}, sizeof(struct sample));
}

size_t series_count(const struct series *series)
{
    return series->samples.size / sizeof(struct sample);
}

void series_fini(struct series *series)
{
    buf_fini(&series->samples);
}

static int by_duration(const void *a, const void *b)
{
    const struct sample *first = a, *second = b;

    return (first->ns > second->ns) - (first->ns < second->ns);
}

static int by_start(const void *a, const void *b)
{
    const struct sample *first = a, *second = b;

    return (first->at_ns > second->at_ns) - (first->at_ns < second->at_ns);
}

static struct sample *sorted(struct series *series, int (*order)(const void *, const void *))
{
    qsort(series->samples.data, series_count(series), sizeof(struct sample), order);
    return (struct sample *)series->samples.data;
}

static double us_at(const struct sample *samples, size_t count, size_t per_mille)
{
    size_t rank = MAX((count * per_mille + 999) / 1000, 1);

    return (double)samples[rank - 1].ns / 1e3;
}

json_t *series_summary(struct series *series)
{
    /* With fewer than `least` samples, a percentile would only be the maximum by another name. */
    static const struct {
        const char *key;
        size_t per_mille, least;
    } figures[] = {
        {"min_us", 0, 1},     {"p50_us", 500, 1},     {"p90_us", 900, 10},
        {"p99_us", 990, 100}, {"p999_us", 999, 1000}, {"max_us", 1000, 1},
    };
    const struct sample *samples = sorted(series, by_duration);
    size_t count = series_count(series);
    double sum_us = 0;
    json_t *summary;

    for (size_t i = 0; i < count; i++)
        sum_us += (double)samples[i].ns / 1e3;
    summary = json_pack("{sI sf}", "count", (json_int_t)count, "mean_us", sum_us / (double)count);
    for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
        if (count >= figures[i].least)
            json_object_set_new(summary, figures[i].key,
                                json_real(us_at(samples, count, figures[i].per_mille)));
    }
    return summary;
}

json_t *series_curve(struct series *series)
{
    const struct sample *samples = sorted(series, by_duration);
    size_t count = series_count(series);
    json_t *curve = json_array();

    for (size_t left = count; left > 0; left = (size_t)floor((double)left / CURVE_GROWTH)) {
        size_t faster = count - left;

        json_array_append_new(curve, json_pack("[ff]", 100 * (double)faster / (double)count,
                                               (double)samples[faster].ns / 1e3));
    }
    return curve;
}

json_t *series_timeline(struct series *series)
{
    struct sample *samples = sorted(series, by_start);
    size_t count = series_count(series), size;
    uint64_t stretch_ns = samples[count - 1].at_ns / STRETCHES + 1;
    json_t *timeline = json_array();

    for (; count > 0; samples += size, count -= size) {
        uint64_t at_ns = samples->at_ns;

        size = 1;
        while (size < count && samples[size].at_ns / stretch_ns == at_ns / stretch_ns)
            size++;
        qsort(samples, size, sizeof *samples, by_duration);
        json_array_append_new(timeline,
                              json_pack("{sf sI sf sf}", "at_s", (double)at_ns / 1e9, "count",
                                        (json_int_t)size, "p50_us", us_at(samples, size, 500),
                                        "max_us", us_at(samples, size, 1000)));
    }
    return timeline;
}
