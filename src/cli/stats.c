/* hutch stats. The daemon gives totals, so the CPU's share is the difference of two rounds. */
#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/table.h"
#include "rpc/encode.h"

#include <signal.h>
#include <stdio.h>

#define PAGE_SIZE_MAX 200
#define INTERVAL_MS 1000
#define CLEAR_SCREEN "\033[H\033[J"

struct round {
    const struct hutch_stats **items;
    size_t count;
};

struct view {
    bool json, follow, once, on_terminal;
    uint64_t interval_ms;
    struct round before, now;
};

static void round_fini(struct round *round)
{
    for (size_t i = 0; i < round->count; i++)
        hutch_free(round->items[i]);
    free(round->items);
    *round = (struct round){0};
}

static int measure(struct cli *cli, const char *sandbox, bool may_be_gone, struct round *round)
{
    const struct hutch_stats *stats;

    if (hutch_sandbox_stats(cli->hutch, &(struct hutch_sandbox_ref){sandbox}, &stats) < 0) {
        bool gone = hutch_last_error(cli->hutch)->code == HUTCH_ERR_SANDBOX_NOT_FOUND;

        return gone && may_be_gone ? 0 : cli_fail_call(cli);
    }
    round->items = mem_resize(round->items, round->count + 1, sizeof(void *));
    round->items[round->count++] = stats;
    return 0;
}

static int measure_all(struct cli *cli, struct round *round)
{
    auto_free char *cursor = NULL;
    int status = 0;

    do {
        struct hutch_sandbox_list_params params = {.limit = PAGE_SIZE_MAX, .cursor = cursor};
        auto_result const struct hutch_sandbox_list_result *page = NULL;

        if (hutch_sandbox_list(cli->hutch, &params, &page) < 0)
            return cli_fail_call(cli);
        for (size_t i = 0; i < page->sandboxes.count && status == 0; i++)
            status = measure(cli, page->sandboxes.items[i]->id, true, round);
        free(cursor);
        cursor = mem_strdup(page->next);
    } while (cursor && status == 0);
    return status;
}

/* Those that were named must exist at first, and are then followed by their ids. */
static int take_round(struct cli *cli, struct view *view, bool first)
{
    size_t count = first ? (size_t)cli->argc : view->now.count;
    int status = 0;

    round_fini(&view->before);
    view->before = view->now;
    view->now = (struct round){0};
    if (cli->argc == 0)
        return measure_all(cli, &view->now);
    for (size_t i = 0; i < count && status == 0; i++)
        status =
            measure(cli, first ? cli->argv[i] : view->before.items[i]->sandbox, !first, &view->now);
    return status;
}

static void add_bytes(struct table *table, uint64_t bytes)
{
    double value = (double)bytes;
    const char *unit = "BKMGTPE";

    for (; value >= 1024; unit++)
        value /= 1024;
    table_add(table, "%.*f%c", *unit != 'B', value, *unit);
}

static void add_cpu_share(struct table *table, const struct round *before,
                          const struct hutch_stats *now)
{
    for (size_t i = 0; i < before->count; i++) {
        const struct hutch_stats *then = before->items[i];

        if (text_equal(then->sandbox, now->sandbox) && then->time_ms < now->time_ms) {
            table_add(table, "%.1f%%",
                      (double)(MAX(now->cpu_us, then->cpu_us) - then->cpu_us) / 10 /
                          (double)(now->time_ms - then->time_ms));
            return;
        }
    }
    table_add(table, "-");
}

static void print_table(const struct view *view)
{
    auto_table struct table table = {0};

    table_add_all(&table, "ID", "NAME", "STATE", "CPU", "CPU-TIME", "MEMORY", "OF", "DISK", "OF",
                  "SENT", "RECEIVED");
    table.columns = table.count;
    for (size_t i = 0; i < view->now.count; i++) {
        const struct hutch_stats *stats = view->now.items[i];

        table_add_all(&table, stats->sandbox, stats->name ?: "-",
                      rpc_enum_name(&rpc_enum_state, stats->state));
        add_cpu_share(&table, &view->before, stats);
        table_add_duration(&table, stats->cpu_us);
        add_bytes(&table, stats->memory_bytes);
        table_add_size(&table, stats->memory_mib);
        add_bytes(&table, stats->disk_bytes);
        table_add_size(&table, stats->disk_mib);
        add_bytes(&table, stats->sent_bytes);
        add_bytes(&table, stats->received_bytes);
    }
    if (view->follow && view->on_terminal)
        fputs(CLEAR_SCREEN, stdout);
    table_print(&table);
}

static void print_json(const struct view *view)
{
    json_t *array = json_array();

    for (size_t i = 0; i < view->now.count; i++)
        json_array_append_new(array, json_from_schema(&rpc_type_stats, view->now.items[i]));
    if (!view->follow) {
        json_print(array);
        return;
    }
    json_dumpf(array, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(array);
}

static int print_rounds(struct cli *cli, struct view *view)
{
    struct timespec pause = {(time_t)(view->interval_ms / 1000),
                             (long)(view->interval_ms % 1000 * 1000000)};

    for (bool first = true;; first = false) {
        int status = take_round(cli, view, first);

        if (status != 0)
            return status;
        if (view->json || view->follow || !first || view->now.count == 0) {
            (view->json ? print_json : print_table)(view);
            if (!view->follow || (cli->argc > 0 && view->now.count == 0))
                return 0;
        }
        if (fflush(stdout) != 0)
            return STATUS_FAILED;
        nanosleep(&pause, NULL);
    }
}

int cli_stats(struct cli *cli)
{
    struct view view = {.on_terminal = isatty(STDOUT_FILENO), .interval_ms = INTERVAL_MS};
    const struct flag flags[] = {
        {'f', "follow", NULL, flag_switch, &view.follow, "go on, as a table on a terminal does"},
        {0, "once", NULL, flag_switch, &view.once, "print once, even on a terminal"},
        {0, "interval", "TIME", flag_ms, &view.interval_ms, "between readings; 1s by default"},
        JSON_FLAG(&view.json),
        {0},
    };
    int status;

    flags_parse(cli, flags, (struct operands){0, INT_MAX});
    if (view.follow && view.once)
        flags_refuse(cli, "choose one of --follow and --once");
    view.follow |= view.on_terminal && !view.once && !view.json;

    signal(SIGPIPE, SIG_DFL);
    status = cli_connect(cli) ?: print_rounds(cli, &view);
    round_fini(&view.before);
    round_fini(&view.now);
    return status;
}
