/*
 * `hutch bench`: latency as a client sees it, one call at a time. Its sandboxes are ephemeral, so
 * however it ends it leaves none behind.
 */
#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "cli/create.h"
#include "cli/json.h"
#include "cli/table.h"
#include "rpc/encode.h"
#include "rpc/value.h"

#include <stdio.h>

#define ROUNDS_MAX 10000000
#define PING_WARM_UP 100
#define EXEC_WARM_UP 3

struct bench {
    struct cli *cli;
    struct hutch_sandbox_create_params create;
    struct table table;
    json_t *results;
};

struct scenario {
    const char *name;
    int (*run)(struct bench *bench, uint32_t rounds); /* returns 0 or a status */
    uint32_t rounds;                                  /* by default */
};

static const struct {
    const char *key;
    size_t percent;
} figures[] = {{"p50_us", 50}, {"p90_us", 90}, {"p99_us", 99}, {"max_us", 100}};

static uint64_t now_ns(void)
{
    return clock_read_ns(CLOCK_MONOTONIC);
}

/* `samples` is an array of durations, in nanoseconds. */
static void add_sample(struct buf *samples, uint64_t began_ns)
{
    uint64_t ns = now_ns() - began_ns;

    buf_append(samples, &ns, sizeof ns);
}

static int compare_samples(const void *a, const void *b)
{
    const uint64_t *first = a, *second = b;

    return (*first > *second) - (*first < *second);
}

/* Percentiles are by nearest rank, so each is a duration that was measured. */
static void report(struct bench *bench, const char *scenario, const char *source,
                   struct buf *samples)
{
    uint64_t *ns = (uint64_t *)samples->data;
    size_t count = samples->size / sizeof *ns;
    json_t *result;

    if (count == 0)
        return;
    qsort(ns, count, sizeof *ns, compare_samples);
    result = json_pack("{ss ss* sI}", "scenario", scenario, "source", source, "count",
                       (json_int_t)count);
    if (source)
        table_add(&bench->table, "%s (%s)", scenario, source);
    else
        table_add(&bench->table, "%s", scenario);
    table_add(&bench->table, "%zu", count);

    for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
        size_t rank = (count * figures[i].percent + 99) / 100;
        double us = (double)ns[rank - 1] / 1e3;

        json_object_set_new(result, figures[i].key, json_real(us));
        table_add(&bench->table, "%.1f%s", us < 1e3 ? us : us / 1e3, us < 1e3 ? "us" : "ms");
    }
    json_array_append_new(bench->results, result);
}

static int bench_rpc(struct bench *bench, uint32_t rounds)
{
    auto_buf struct buf samples = {0};

    for (uint32_t i = 0; i < PING_WARM_UP + rounds; i++) {
        uint64_t began_ns = now_ns();

        if (hutch_ping(bench->cli->hutch, NULL, NULL) < 0)
            return cli_fail_call(bench->cli);
        if (i >= PING_WARM_UP)
            add_sample(&samples, began_ns);
    }
    report(bench, "rpc", NULL, &samples);
    return 0;
}

static int run_true(struct cli *cli, const struct hutch_sandbox *sandbox)
{
    struct hutch_process_run_params params = {sandbox->id, {(const char *[]){"true"}, 1}};
    auto_result const struct hutch_outcome *outcome = NULL;

    if (hutch_process_run(cli->hutch, &params, &outcome) < 0)
        return cli_fail("cannot run 'true': %s", hutch_last_error(cli->hutch)->message);
    return outcome->exit_code ? cli_fail("'true' ended with status %u", outcome->exit_code) : 0;
}

static int bench_exec(struct bench *bench, uint32_t rounds)
{
    auto_value const struct hutch_sandbox *sandbox = create_sandbox(bench->cli, &bench->create);
    auto_buf struct buf samples = {0};
    int status = 0, cleanup;

    if (!sandbox)
        return STATUS_FAILED;
    for (uint32_t i = 0; i < EXEC_WARM_UP + rounds && status == 0; i++) {
        uint64_t began_ns = now_ns();

        status = run_true(bench->cli, sandbox);
        if (i >= EXEC_WARM_UP)
            add_sample(&samples, began_ns);
    }
    report(bench, "exec", NULL, &samples);
    cleanup = create_undo(bench->cli, sandbox);
    return status ?: cleanup;
}

/* `by_source` has samples for each value of enum hutch_source. */
static int time_create(struct bench *bench, struct buf *by_source)
{
    uint64_t began_ns = now_ns();
    auto_value const struct hutch_sandbox *sandbox = create_sandbox(bench->cli, &bench->create);
    int status, cleanup;

    if (!sandbox)
        return STATUS_FAILED;
    status = run_true(bench->cli, sandbox);
    add_sample(&by_source[sandbox->source], began_ns);
    cleanup = create_undo(bench->cli, sandbox);
    return status ?: cleanup;
}

static int bench_create(struct bench *bench, uint32_t rounds)
{
    auto_free struct buf *by_source = mem_zalloc(rpc_enum_source.count * sizeof *by_source);
    int status = 0;

    for (uint32_t i = 0; i < rounds && status == 0; i++)
        status = time_create(bench, by_source);
    for (size_t source = 0; source < rpc_enum_source.count; source++) {
        report(bench, "create", rpc_enum_source.names[source], &by_source[source]);
        buf_fini(&by_source[source]);
    }
    return status;
}

static const struct scenario scenarios[] = {
    {"rpc", bench_rpc, 10000},
    {"exec", bench_exec, 200},
    {"create", bench_create, 20},
};

/* Returns a bit for each scenario. */
static unsigned choose_scenarios(const struct cli *cli)
{
    unsigned chosen = 0;

    for (int i = 0; i < cli->argc; i++) {
        size_t at = 0;

        while (at < ARRAY_SIZE(scenarios) && !text_equal(scenarios[at].name, cli->argv[i]))
            at++;
        if (at == ARRAY_SIZE(scenarios))
            flags_refuse(cli, "unknown scenario '%s'", cli->argv[i]);
        chosen |= 1U << at;
    }
    return chosen ?: UINT_MAX;
}

static void print_results(struct bench *bench, const struct hutch_daemon_info_result *info,
                          bool json)
{
    const char *isolation = rpc_enum_name(&rpc_enum_isolation, info->isolation);
    auto_table struct table heading = {.columns = 1};

    if (json) {
        json_print(json_pack("{ss ss ss sO}", "backend", info->backend, "backend_version",
                             info->backend_version, "isolation", isolation, "results",
                             bench->results));
        return;
    }
    table_add(&heading, "back end: %s %s, isolation: %s%s", info->backend, info->backend_version,
              isolation,
              info->isolation == HUTCH_ISOLATION_EMULATED ? " (these are not KVM's timings)" : "");
    table_print(&heading);
    putchar('\n');
    table_print(&bench->table);
}

int cli_bench(struct cli *cli)
{
    auto_result const struct hutch_daemon_info_result *info = NULL;
    struct bench bench = {.cli = cli, .create.ephemeral = true};
    uint32_t rounds = 0;
    bool json = false;
    const struct flag flags[] = {
        {'n', "rounds", "N", flag_count, &rounds, "how often (rpc 10000, exec 200, create 20)"},
        TEMPLATE_FLAGS(&bench.create),
        JSON_FLAG(&json),
        {0},
    };
    unsigned chosen;
    int status;

    flags_parse(cli, flags, (struct operands){0, INT_MAX});
    if (rounds > ROUNDS_MAX)
        flags_refuse(cli, "--rounds may be at most %d", ROUNDS_MAX);
    chosen = choose_scenarios(cli);
    status = cli_connect(cli);
    if (status)
        return status;
    if (hutch_daemon_info(cli->hutch, NULL, &info) < 0)
        return cli_fail_call(cli);

    bench.results = json_array();
    table_add_all(&bench.table, "SCENARIO", "COUNT", "P50", "P90", "P99", "MAX");
    bench.table.columns = bench.table.count;
    for (size_t i = 0; i < ARRAY_SIZE(scenarios) && status == 0; i++) {
        if (chosen & 1U << i)
            status = scenarios[i].run(&bench, rounds ?: scenarios[i].rounds);
    }
    if (status == 0)
        print_results(&bench, info, json);
    json_decref(bench.results);
    table_fini(&bench.table);
    return status;
}
