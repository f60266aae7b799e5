/* `hutch inspect` and `hutch logs`: what there is to know about one sandbox. */
#include "base/text.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/rules.h"
#include "cli/schedule.h"
#include "cli/table.h"
#include "rpc/encode.h"

#include <inttypes.h>
#include <stdio.h>

static void add_failure(struct table *table, const struct hutch_failure *failure)
{
    if (!failure)
        return;
    table_add(table_row(table, "failure"), "%s", failure->message);
    if (failure->step)
        table_add(table_row(table, "failed step"), "%s", failure->step);
    table_add_time(table_row(table, "failed at"), failure->time_ms);
}

static void add_recovery(struct table *table, const struct hutch_recovery *recovery)
{
    if (!recovery)
        return;
    table_add(table_row(table, "recovered"), "from its %s, snapshot %s",
              rpc_enum_name(&rpc_enum_remnant, recovery->source), recovery->snapshot);
    table_add_time(table_row(table, "recovered at"), recovery->time_ms);
}

static void print_sandbox(const struct hutch_sandbox *sandbox, const struct hutch_policy *policy)
{
    auto_table struct table table = {.columns = 2};

    table_add(table_row(&table, "id"), "%s", sandbox->id);
    if (sandbox->name)
        table_add(table_row(&table, "name"), "%s", sandbox->name);
    table_add(table_row(&table, "state"), "%s", rpc_enum_name(&rpc_enum_state, sandbox->state));
    table_add_fact(&table, "held", sandbox->held ? "until 'hutch resume'" : NULL);
    table_add_fact(&table, "operation", sandbox->operation);
    table_add_fact(&table, "problem", sandbox->problem);
    add_failure(&table, sandbox->failure);
    add_recovery(&table, sandbox->recovery);
    table_add_fact(&table, "origin", sandbox->origin);
    table_add_fact(&table, "parent", sandbox->parent);
    table_add(table_row(&table, "image"), "%s", sandbox->image);
    table_add(table_row(&table, "cpus"), "%u", sandbox->cpus);
    table_add_size(table_row(&table, "memory"), sandbox->memory_mib);
    table_add_size(table_row(&table, "disk"), sandbox->disk_mib);
    table_add_pairs(table_row(&table, "labels"), &sandbox->labels);
    table_add(table_row(&table, "tenant"), "%s", sandbox->tenant);
    table_add(table_row(&table, "caller"), "%s", sandbox->caller);
    table_add(table_row(&table, "back end"), "%s", sandbox->backend);
    table_add(table_row(&table, "isolation"), "%s",
              rpc_enum_name(&rpc_enum_isolation, sandbox->isolation));
    table_add_time(table_row(&table, "created"), sandbox->created_ms);
    if (sandbox->source)
        table_add(table_row(&table, "source"), "%s",
                  rpc_enum_name(&rpc_enum_source, sandbox->source));
    if (sandbox->start_us)
        table_add_duration(table_row(&table, "started in"), sandbox->start_us);
    if (sandbox->expires_ms)
        table_add_time(table_row(&table, "expires"), sandbox->expires_ms);
    schedule_add_rows(&table, sandbox);
    table_add(table_row(&table, "ephemeral"), "%s", sandbox->ephemeral ? "yes" : "no");
    rules_add_rows(&table, policy);
    table_print(&table);
}

/* Returns 0 or a status. */
static int begin(struct cli *cli, struct hutch_sandbox_ref *ref, bool *json)
{
    const struct flag flags[] = {JSON_FLAG(json), {0}};

    flags_parse(cli, flags, (struct operands){1, 1});
    ref->sandbox = cli->argv[0];
    return cli_connect(cli);
}

int cli_inspect(struct cli *cli)
{
    auto_result const struct hutch_sandbox *sandbox = NULL;
    auto_result const struct hutch_policy *policy = NULL;
    struct hutch_sandbox_ref ref;
    bool json = false;
    int status = begin(cli, &ref, &json);

    if (status)
        return status;
    if (hutch_sandbox_get(cli->hutch, &ref, &sandbox) < 0)
        return cli_fail_call(cli);
    if (json) {
        json_print(json_from_schema(&rpc_type_sandbox, sandbox));
        return 0;
    }
    if (hutch_policy_get(cli->hutch, &(struct hutch_sandbox_ref){sandbox->id}, &policy) < 0)
        return cli_fail_call(cli);
    print_sandbox(sandbox, policy);
    return 0;
}

/* Lines are indented, so that a guest cannot forge a heading, and lose a serial port's CR. */
static void print_log(const char *title, struct hutch_bytes log, uint64_t dropped)
{
    const char *text = log.data;

    printf("%s", title);
    if (dropped)
        printf(" (after %" PRIu64 " bytes that were not kept)", dropped);
    printf(":%s\n", log.size ? "" : " nothing");

    for (size_t at = 0, size; at < log.size; at += size + 1) {
        const char *newline = memchr(text + at, '\n', log.size - at);
        auto_buf struct buf line = {0};

        size = newline ? (size_t)(newline - text) - at : log.size - at;
        text_escape(&line, text + at, size - (size > 0 && text[at + size - 1] == '\r'), "\t", "");
        printf("  %s\n", buf_text(&line));
    }
}

int cli_logs(struct cli *cli)
{
    auto_result const struct hutch_logs *logs = NULL;
    auto_table struct table failure = {.columns = 2};
    struct hutch_sandbox_ref ref;
    bool json = false;
    int status = begin(cli, &ref, &json);

    if (status)
        return status;
    if (hutch_sandbox_logs(cli->hutch, &ref, &logs) < 0)
        return cli_fail_call(cli);
    if (json) {
        json_print(json_from_schema(&rpc_type_logs, logs));
        return 0;
    }

    /* The cause comes last, where a long console cannot scroll it away. */
    print_log("console", logs->console, logs->console_dropped);
    print_log("VMM errors", logs->vmm, 0);
    add_failure(&failure, logs->failure);
    table_print(&failure);
    return 0;
}
