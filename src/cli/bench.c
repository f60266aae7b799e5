/* `hutch bench`: the flags, the signals and the output. src/bench does the measuring. */
#include "bench/bench.h"

#include "base/fs.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/html.h"
#include "bench/sheet.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/table.h"

#include <fcntl.h>
#include <stdio.h>

#define STATUS_FAULTS 1

struct output {
    bool json, steps;
    const char *page;
    int page_fd;
    bool page_is_new;
};

static volatile sig_atomic_t stop_signal;

static void on_signal(int number)
{
    stop_signal = number;
}

/* A second signal ends us at once, and then the daemon does the clearing up. */
static void catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND};

    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        if (signal(numbers[i], SIG_IGN) != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
}

static int flag_rate(const char *text, void *to, struct error *err)
{
    return units_ratio(text, to, err);
}

/* Takes the sheet over. */
static void print_sheet(json_t *sheet, bool has_heading, const char *before)
{
    auto_table struct table table = {.columns = json_array_size(json_array_get(sheet, 0))};
    json_t *row, *cell;
    size_t i, column;

    json_array_foreach (sheet, i, row) {
        json_array_foreach (row, column, cell)
            table_add(&table, "%s%s", json_string_value(cell), has_heading || column ? "" : ":");
    }
    if (json_array_size(sheet) > has_heading) {
        fputs(before, stdout);
        table_print(&table);
    }
    json_decref(sheet);
}

static void print_report(const json_t *report, bool steps)
{
    const json_t *results = json_object_get(report, "results");

    print_sheet(sheet_setting(report), false, "");
    print_sheet(sheet_latency(results), true, "\n");
    print_sheet(sheet_steps(results), true, "\n");
    if (steps)
        print_sheet(sheet_daemon_steps(results), true, "\n");
    print_sheet(sheet_figures(results), true, "\n");
    print_sheet(sheet_daemon(results), true, "\n");
    print_sheet(sheet_errors(results), true, "\n");
    print_sheet(sheet_leaks(report), true, "\n");
    print_sheet(sheet_verdict(report), false, "\n");
}

/* Before the run, so that a bad path wastes none. What the file has stays until there is more. */
static int open_page(struct output *output)
{
    output->page_is_new = access(output->page, F_OK) < 0;
    output->page_fd = open(output->page, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return output->page_fd < 0 ? cli_fail("cannot write %s: %m", output->page) : 0;
}

static int write_page(const struct output *output, const json_t *report)
{
    auto_buf struct buf page = {0};
    struct error err;

    html_render(&page, report);
    if (ftruncate(output->page_fd, 0) < 0 && errno != EINVAL) /* which a pipe says */
        return cli_fail("cannot write %s: %m", output->page);
    if (fs_write_all(output->page_fd, page.data, page.size, &err) < 0)
        return cli_fail("%s: %s", output->page, err.message);
    return 0;
}

static int judge(const json_t *report)
{
    const char *outcome = sheet_text(report, "outcome");

    if (text_equal(outcome, "disconnected"))
        return cli_fail("the connection to hutchd was lost");
    if (text_equal(outcome, "interrupted"))
        return STATUS_SIGNAL(stop_signal);
    return text_equal(outcome, "ok") ? 0 : STATUS_FAULTS;
}

static int run(struct cli *cli, const struct bench_plan *plan, const struct output *output)
{
    struct error err;
    json_t *report;
    int status;

    catch_signals();
    report = bench_run(cli->hutch, plan, &err);
    if (!report && output->page && output->page_is_new)
        unlink(output->page);
    if (!report)
        return stop_signal ? STATUS_SIGNAL(stop_signal) : cli_fail("%s", err.message);

    status = output->page ? write_page(output, report) : 0;
    if (output->json)
        json_print(json_incref(report));
    else
        print_report(report, output->steps);
    status = status ?: judge(report);
    json_decref(report);
    return status;
}

int cli_bench(struct cli *cli)
{
    struct bench_plan plan = {.stop = &stop_signal};
    struct output output = {.page_fd = -1};
    const struct flag flags[] = {
        {'n', "rounds", "N", flag_count, &plan.rounds, "how often to do each"},
        {'d', "duration", "DURATION", flag_ms, &plan.duration_ms, "or for how long"},
        {'c', "concurrency", "N", flag_count, &plan.concurrency, "how many rounds at once"},
        {'r', "rate", "N", flag_rate, &plan.rate, "start N rounds a second, come what may"},
        {0, "count", "N", flag_count, &plan.count, "sandboxes in a burst, a fork, or density"},
        {0, "command", "TEXT", flag_text, &plan.command, "a shell command, in place of 'true'"},
        {0, "url", "URL", flag_text, &plan.url, "what egress fetches"},
        TEMPLATE_FLAGS(&plan),
        {0, "steps", NULL, flag_switch, &output.steps, "also print the daemon's own steps"},
        {0, "html", "FILE", flag_text, &output.page, "also write a report with plots"},
        JSON_FLAG(&output.json),
        {'q', "quiet", NULL, flag_switch, &plan.quiet, "show no progress"},
        {0},
    };
    struct error err;
    int status;

    flags_parse(cli, flags, (struct operands){0, INT_MAX});
    for (int i = 0; i < cli->argc; i++) {
        if (bench_choose(&plan, cli->argv[i], &err) < 0)
            flags_refuse(cli, "%s", err.message);
    }
    if (bench_check(&plan, &err) < 0)
        flags_refuse(cli, "%s", err.message);

    status = cli_connect(cli);
    if (status == 0 && output.page)
        status = open_page(&output);
    if (status == 0)
        status = run(cli, &plan, &output);
    fd_close(&output.page_fd);
    return status;
}
