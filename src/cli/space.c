/* `hutch df` and `hutch prune`. */
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/table.h"
#include "rpc/encode.h"

#include <stdio.h>

#define SIZE_TEXT_MAX 16
#define size_text(bytes) format_size((char[SIZE_TEXT_MAX]){0}, bytes)

static const char *format_size(char text[SIZE_TEXT_MAX], uint64_t bytes)
{
    const char *unit = "KMGT";
    double amount = (double)bytes / KiB;

    for (; amount >= KiB && unit[1]; unit++)
        amount /= KiB;
    snprintf(text, SIZE_TEXT_MAX, "%.*f%c", *unit != 'K', amount, *unit);
    return bytes ? text : "0";
}

static void print_usage(const struct hutch_space_usage_result *usage)
{
    auto_table struct table table = {0};

    table_add_all(&table, "PART", "EXCLUSIVE", "SHARED");
    table.columns = table.count;
    for (size_t i = 0; i < usage->rows.count; i++) {
        const struct hutch_space_row *row = usage->rows.items[i];
        const char *part = rpc_enum_name(&rpc_enum_space_part, row->part);

        if (row->kind)
            table_add(&table, "%s (%s)", part, rpc_enum_name(&rpc_enum_snapshot_kind, row->kind));
        else
            table_add(&table, "%s", part);
        table_add_all(&table, size_text(row->exclusive_bytes), size_text(row->shared_bytes));
    }
    table_print(&table);
    printf("\n%s in all, %s reflinks.\n", size_text(usage->total_bytes),
           usage->reflinks ? "with" : "without");
    if (usage->size_bytes)
        printf("%s of %s is free. The reserve is %s.\n", size_text(usage->free_bytes),
               size_text(usage->size_bytes), size_text(usage->reserve_bytes));
}

int cli_df(struct cli *cli)
{
    auto_result const struct hutch_space_usage_result *usage = NULL;
    bool json = false;
    const struct flag flags[] = {JSON_FLAG(&json), {0}};

    flags_parse(cli, flags, (struct operands){0});
    if (cli_connect(cli) != 0)
        return STATUS_FAILED;
    if (hutch_space_usage(cli->hutch, NULL, &usage) < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(json_from_schema(&rpc_type_space_usage_result, usage));
    else
        print_usage(usage);
    return 0;
}

static void print_pruned(const struct hutch_space_prune_result *pruned, bool dry_run)
{
    auto_table struct table table = {.columns = 2};

    for (size_t i = 0; i < pruned->items.count; i++) {
        const struct hutch_pruned *item = pruned->items.items[i];

        table_add_all(&table, rpc_enum_name(&rpc_enum_space_part, item->part), item->id);
    }
    table_print(&table);
    if (pruned->count > pruned->items.count)
        printf("and %zu more\n", pruned->count - pruned->items.count);
    printf("%s %s.\n", dry_run ? "Would free" : "Freed", size_text(pruned->freed_bytes));
}

int cli_prune(struct cli *cli)
{
    auto_result const struct hutch_space_prune_result *pruned = NULL;
    struct hutch_space_prune_params params = {0};
    bool json = false;
    const struct flag flags[] = {
        {'n', "dry-run", NULL, flag_switch, &params.dry_run, "only say what would go"},
        JSON_FLAG(&json),
        {0},
    };

    flags_parse(cli, flags, (struct operands){0});
    if (cli_connect(cli) != 0)
        return STATUS_FAILED;
    if (hutch_space_prune(cli->hutch, &params, &pruned) < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(json_from_schema(&rpc_type_space_prune_result, pruned));
    else
        print_pruned(pruned, params.dry_run);
    return 0;
}
