#include "bench/sheet.h"

#include "base/text.h"

#include <time.h>

#define get json_object_get
#define add json_array_append_new

/* Visits each `json_t *item` of an array, which may be NULL. */
#define each_item(item, array)                                                                     \
    for (size_t item##_at = 0; ((item) = json_array_get(array, item##_at)); item##_at++)

const char *sheet_text(const json_t *object, const char *key)
{
    return json_string_value(get(object, key)) ?: "";
}

double sheet_number(const json_t *object, const char *key)
{
    return json_number_value(get(object, key));
}

/* Cells. */

static json_t *rounded(double value, const char *unit)
{
    double size = value < 0 ? -value : value;

    return json_sprintf("%.*f%s", size < 9.995 ? 2 : size < 99.95 ? 1 : 0, value, unit);
}

/* With three figures and a unit. */
static json_t *sheet_duration(double us)
{
    return us < 999.5     ? rounded(us, "us")
           : us < 999.5e3 ? rounded(us / 1e3, "ms")
                          : rounded(us / 1e6, "s");
}

static json_t *bytes(double count)
{
    return count < MiB   ? rounded(count / KiB, " KiB")
           : count < GiB ? rounded(count / MiB, " MiB")
                         : rounded(count / GiB, " GiB");
}

static json_t *whole(double count)
{
    return json_sprintf("%.0f", count);
}

static json_t *plain(double value)
{
    return rounded(value, "");
}

static json_t *percent(double share)
{
    return json_sprintf("%.*f%%", share > 0 && share < 0.1 ? 2 : 0, share * 100);
}

static json_t *cell(const json_t *object, const char *key, json_t *(*show)(double))
{
    return get(object, key) ? show(sheet_number(object, key)) : json_string("-");
}

static json_t *name_of(const json_t *result)
{
    return json_sprintf("%s:%s", sheet_text(result, "scenario"), sheet_text(result, "variant"));
}

static json_t *new_sheet(const char *const *heading)
{
    json_t *row = json_array();

    for (; *heading; heading++)
        add(row, json_string(*heading));
    return json_pack("[o]", row);
}

#define new_sheet(...) new_sheet((const char *[]){__VA_ARGS__, NULL})
#define PERCENTILES "P50", "P90", "P99", "P99.9", "MAX"

static json_t *with_percentiles(json_t *row, const json_t *summary)
{
    static const char *const keys[] = {"p50_us", "p90_us", "p99_us", "p999_us", "max_us"};

    add(row, whole(sheet_number(summary, "count")));
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        add(row, cell(summary, keys[i], sheet_duration));
    return row;
}

/* Sheets. */

static json_t *describe_load(const json_t *result)
{
    if (get(result, "offered_per_s"))
        return json_sprintf("open, %g/s", sheet_number(result, "offered_per_s"));
    if (get(result, "concurrency"))
        return json_sprintf("%.0f at once", sheet_number(result, "concurrency"));
    return json_string(get(result, "skipped") ? "skipped" : "-");
}

static double count_errors(const json_t *result)
{
    double count = 0;
    json_t *error;

    each_item (error, get(result, "errors"))
        count += sheet_number(error, "count");
    return count;
}

json_t *sheet_latency(const json_t *results)
{
    json_t *sheet = new_sheet("SCENARIO", "LOAD", "COUNT", PERCENTILES, "PER S", "POOL", "ERRORS");
    json_t *result, *summary;
    const char *source;

    each_item (result, results) {
        json_t *row = json_pack("[oo]", name_of(result), describe_load(result));

        add(sheet, with_percentiles(row, get(result, "latency")));
        add(row, cell(result, "per_s", plain));
        add(row, cell(result, "pool_hit_rate", percent));
        add(row, whole(count_errors(result)));
        if (json_object_size(get(result, "sources")) < 2)
            continue;
        json_object_foreach (get(result, "sources"), source, summary) {
            row = json_pack("[s+ s]", "  by ", source, "");
            add(sheet, with_percentiles(row, summary));
            while (json_array_size(row) < json_array_size(json_array_get(sheet, 0)))
                add(row, json_string(""));
        }
    }
    return sheet;
}

json_t *sheet_steps(const json_t *results)
{
    json_t *sheet = new_sheet("SCENARIO", "STEP", "COUNT", PERCENTILES), *result, *summary;
    const char *step;

    each_item (result, results) {
        json_t *name = name_of(result);

        json_object_foreach (get(result, "steps"), step, summary) {
            json_t *row = json_pack("[os]", take_ptr(name) ?: json_string(""), step);

            add(sheet, with_percentiles(row, summary));
        }
        json_decref(name);
    }
    return sheet;
}

json_t *sheet_figures(const json_t *results)
{
    static const struct {
        const char *key, *label;
        json_t *(*show)(double);
    } figures[] = {
        {"copies", "copies in each fork", whole},
        {"sandboxes", "idle sandboxes", whole},
        {"memory_bytes_each", "host memory, each", bytes},
        {"disk_bytes_each", "disk, each", bytes},
        {"idle_cores_each", "share of a core, each", percent},
        {"daemon_bytes_each", "the daemon's memory, each", bytes},
        {"daemon_idle_cores", "the daemon's share of a core", percent},
        {"url", "URL"},
        {"first_request_us", "first request", sheet_duration},
        {"received_bytes_per_s", "received each second", bytes},
    };
    json_t *sheet = new_sheet("SCENARIO", "FIGURE", "VALUE"), *result;

    each_item (result, results) {
        for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
            json_t *value = get(get(result, "figures"), figures[i].key);

            if (value)
                add(sheet, json_pack("[oso]", name_of(result), figures[i].label,
                                     figures[i].show ? figures[i].show(json_number_value(value))
                                                     : json_incref(value)));
        }
    }
    return sheet;
}

json_t *sheet_daemon(const json_t *results)
{
    json_t *sheet =
        new_sheet("SCENARIO", "DAEMON CPU EACH", "LOOP TURNS", "OVER 2MS", "LONGEST WITHIN");
    json_t *result;

    each_item (result, results) {
        const json_t *daemon = get(result, "daemon"), *turns = get(daemon, "turns");
        double rounds = sheet_number(get(result, "latency"), "count");

        if (daemon)
            add(sheet, json_pack("[ooooo]", name_of(result),
                                 sheet_duration(sheet_number(daemon, "cpu_us") / rounds),
                                 cell(turns, "count", whole), cell(turns, "over_2ms", whole),
                                 cell(turns, "longest_within_us", sheet_duration)));
    }
    return sheet;
}

json_t *sheet_daemon_steps(const json_t *results)
{
    json_t *sheet = new_sheet("SCENARIO", "OPERATION", "STEP", "COUNT", "MEAN"), *result, *step;

    each_item (result, results) {
        each_item (step, get(get(result, "daemon"), "steps"))
            add(sheet,
                json_pack("[ossoo]", step_at ? json_string("") : name_of(result),
                          sheet_text(step, "operation"), sheet_text(step, "step"),
                          cell(step, "count", whole), cell(step, "mean_us", sheet_duration)));
    }
    return sheet;
}

json_t *sheet_errors(const json_t *results)
{
    json_t *sheet = new_sheet("SCENARIO", "STEP", "ERROR", "COUNT", "THE FIRST"), *result, *error;

    each_item (result, results) {
        each_item (error, get(result, "errors"))
            add(sheet, json_pack("[ossos]", name_of(result), sheet_text(error, "step"),
                                 sheet_text(error, "code"), cell(error, "count", whole),
                                 sheet_text(error, "message")));
    }
    return sheet;
}

json_t *sheet_leaks(const json_t *report)
{
    json_t *sheet = new_sheet("LEFT BEHIND", "BEFORE", "AFTER", "VERDICT"), *row;

    each_item (row, get(report, "leaks")) {
        bool memory = text_equal(sheet_text(row, "what"), "memory_bytes");

        add(sheet, json_pack("[soos]", memory ? "daemon's memory" : sheet_text(row, "what"),
                             cell(row, "before", memory ? bytes : whole),
                             cell(row, "after", memory ? bytes : whole),
                             json_string_value(get(row, "verdict")) ?: "not judged"));
    }
    return sheet;
}

#define add_fact(sheet, name, ...) add(sheet, json_pack("[so]", name, json_sprintf(__VA_ARGS__)))

json_t *sheet_setting(const json_t *report)
{
    const json_t *host = get(report, "host"), *daemon = get(report, "daemon");
    const json_t *sandbox = get(report, "sandbox");
    const char *isolation = sheet_text(daemon, "isolation");
    time_t seconds = (time_t)(sheet_number(report, "time_ms") / 1e3);
    json_t *sheet = json_array();
    char date[32] = "";
    struct tm utc;

    if (gmtime_r(&seconds, &utc))
        strftime(date, sizeof date, "%F %R UTC", &utc);
    add_fact(sheet, "Date", "%s", date);
    add_fact(sheet, "Hardware", "%s, %.0f CPUs, %.1f GiB%s",
             sheet_text(host, get(host, "cpu") ? "cpu" : "architecture"),
             sheet_number(host, "cpus"), sheet_number(host, "memory_bytes") / GiB,
             json_is_true(get(host, "virtual")) ? ", itself a virtual machine" : "");
    add_fact(sheet, "Software", "hutch %s, Linux %s, guest kernel %s",
             sheet_text(daemon, "version"), sheet_text(host, "kernel"),
             sheet_text(daemon, "guest_kernel"));
    add_fact(sheet, "Back end", "%s %s", sheet_text(daemon, "backend"),
             sheet_text(daemon, "backend_version"));
    add_fact(sheet, "Isolation", "%s%s", isolation,
             text_equal(isolation, "emulated") ? " (these are not KVM's timings)" : "");
    if (!sandbox)
        return sheet;
    add_fact(sheet, "Sandbox", "%s, %.0f CPU, %.0f MiB, %.0f MiB of disk; a pool of %.0f",
             sheet_text(sandbox, "image"), sheet_number(sandbox, "cpus"),
             sheet_number(sandbox, "memory_mib"), sheet_number(sandbox, "disk_mib"),
             sheet_number(sandbox, "pool_size"));
    add_fact(sheet, "Command", "%s", sheet_text(sandbox, "command"));
    return sheet;
}

json_t *sheet_verdict(const json_t *report)
{
    const char *outcome = sheet_text(report, "outcome");
    json_t *sheet = json_array(), *result, *note;

    each_item (result, get(report, "results")) {
        if (get(result, "skipped"))
            add_fact(sheet, "Skipped", "%s:%s: %s", sheet_text(result, "scenario"),
                     sheet_text(result, "variant"), sheet_text(result, "skipped"));
    }
    each_item (note, get(report, "notes"))
        add_fact(sheet, "Note", "%s", json_string_value(note));
    add_fact(sheet, "Outcome", "%s",
             text_equal(outcome, "ok")       ? "no errors, and no leak found"
             : text_equal(outcome, "faults") ? "THERE WERE ERRORS OR LEAKS"
             : text_equal(outcome, "interrupted")
                 ? "interrupted; these figures are partial"
                 : "THE DAEMON WAS LOST; these figures are partial");
    return sheet;
}
