/* What sandboxes cost while they do nothing. */
#include "bench/cases.h"
#include "bench/metrics.h"

#define DENSITY_COUNT 50
#define WATCH_MS 5000
#define DAEMON_MEMORY "process_anonymous_memory_bytes"

/* Sums over the sandboxes, and the daemon's metrics, at one moment. */
struct reading {
    double memory_bytes, disk_bytes, cpu_us, running_ms;
    uint64_t at_ns;
    json_t *metrics;
};

static void reading_fini(struct reading *reading)
{
    json_decref(reading->metrics);
}

static bool read_sandboxes(struct measure *measure, struct reading *reading)
{
    struct hutch *hutch = measure->session->hutch;
    const char *id;
    json_t *unused;

    json_object_foreach (measure->held, id, unused) {
        const struct hutch_stats *stats;

        if (hutch_sandbox_stats(hutch, &(struct hutch_sandbox_ref){id}, &stats) < 0) {
            const struct hutch_error *error = hutch_last_error(hutch);

            measure_fail(measure, "stats", hutch_code_name(error->code), error->message, 1);
            return false;
        }
        reading->memory_bytes += (double)stats->memory_bytes;
        reading->disk_bytes += (double)stats->disk_bytes;
        reading->cpu_us += (double)stats->cpu_us;
        reading->running_ms += (double)stats->running_ms;
        hutch_free(stats);
    }
    return true;
}

static void read_daemon(struct measure *measure, struct reading *reading)
{
    reading->metrics = metrics_read(measure->session);
    reading->at_ns = now_ns();
}

static void add_figure(struct measure *measure, const char *key, double value)
{
    json_object_set_new(measure->figures, key, json_real(value));
}

/* The daemon is read on the inside, so that reading the sandboxes is not taken for its idling. */
static void watch(struct measure *measure)
{
    auto_with(reading_fini) struct reading first = {0}, last = {0};
    double count = (double)json_object_size(measure->held);

    if (!read_sandboxes(measure, &first))
        return;
    read_daemon(measure, &first);
    session_announce(measure->session, "density", "watching");
    session_sleep(measure->session, measure->session->plan->duration_ms ?: WATCH_MS);
    read_daemon(measure, &last);
    if (measure_stopped(measure) || !read_sandboxes(measure, &last))
        return;

    json_object_set_new(measure->figures, "sandboxes", json_integer((json_int_t)count));
    add_figure(measure, "memory_bytes_each", last.memory_bytes / count);
    add_figure(measure, "disk_bytes_each", last.disk_bytes / count);
    add_figure(measure, "idle_cores_each",
               (last.cpu_us - first.cpu_us) / 1e3 / MAX(last.running_ms - first.running_ms, 1));
    if (!measure->metrics_before || !first.metrics || !last.metrics)
        return;
    add_figure(measure, "daemon_bytes_each",
               metrics_growth(measure->metrics_before, last.metrics, DAEMON_MEMORY) / count);
    add_figure(measure, "daemon_idle_cores",
               metrics_growth(first.metrics, last.metrics, METRIC_CPU) * 1e9 /
                   (double)(last.at_ns - first.at_ns));
}

void density_run(struct measure *measure, const struct bench_case *self)
{
    const struct bench_plan *plan = measure->session->plan;
    uint32_t count = measure_fit(measure, plan->count ?: DENSITY_COUNT);

    measure->has_throughput = true;
    load_run(measure, &(struct load){self->script, plan->concurrency ?: 1, count});
    if (json_object_size(measure->held) > 0 && !measure_stopped(measure))
        watch(measure);
}
