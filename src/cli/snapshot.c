/* `hutch snapshot`, and those of its commands that move no bytes. */
#include "cli/snapshot.h"

#include "base/text.h"
#include "cli/json.h"
#include "cli/rules.h"
#include "rpc/encode.h"

#include <stdio.h>

void cli_snapshot_report(const struct hutch_snapshot *snapshot, bool json)
{
    rules_warn(snapshot->warnings);
    if (json)
        json_print(json_from_schema(&rpc_type_snapshot, snapshot));
    else
        puts(snapshot->id);
}

static int take(struct cli *cli)
{
    auto_result const struct hutch_snapshot *snapshot = NULL;
    struct hutch_snapshot_create_params params = {0};
    bool json = false;
    const struct flag flags[] = {
        SNAPSHOT_FLAGS(&params),
        {0, "disk-only", NULL, flag_switch, &params.disk_only, "leave out the memory"},
        JSON_FLAG(&json),
        {0},
    };
    int status;

    flags_parse(cli, flags, (struct operands){1, 1});
    params.sandbox = cli->argv[0];
    status = cli_connect(cli);
    if (status == 0 && hutch_snapshot_create(cli->hutch, &params, &snapshot) < 0)
        status = cli_fail_call(cli);
    if (snapshot)
        cli_snapshot_report(snapshot, json);
    flags_free_pairs(&params.labels);
    return status;
}

static void print_snapshot(const struct hutch_snapshot *snapshot)
{
    auto_table struct table table = {.columns = 2};

    table_add_fact(&table, "id", snapshot->id);
    table_add_fact(&table, "name", snapshot->name);
    table_add_fact(&table, "kind", rpc_enum_name(&rpc_enum_snapshot_kind, snapshot->kind));
    table_add_fact(&table, "contents", snapshot->disk_only ? "disk" : "memory and disk");
    table_add_fact(&table, "incompatible", snapshot->incompatible);
    table_add_fact(&table, "sandbox", snapshot->sandbox);
    table_add_fact(&table, "parent", snapshot->parent);
    table_add_fact(&table, "image", snapshot->image);
    table_add(table_row(&table, "cpus"), "%u", snapshot->cpus);
    table_add_size(table_row(&table, "memory"), snapshot->memory_mib);
    table_add_size(table_row(&table, "disk"), snapshot->disk_mib);
    table_add_size(table_row(&table, "size"), howmany(snapshot->size_bytes, MiB));
    table_add_pairs(table_row(&table, "labels"), &snapshot->labels);
    table_add_fact(&table, "tenant", snapshot->tenant);
    table_add_fact(&table, "caller", snapshot->caller);
    table_add_time(table_row(&table, "created"), snapshot->created_ms);
    if (snapshot->frozen_us)
        table_add_duration(table_row(&table, "frozen for"), snapshot->frozen_us);
    if (snapshot->stopped_us)
        table_add_duration(table_row(&table, "stopped for"), snapshot->stopped_us);
    if (snapshot->unfrozen)
        table_add_fact(&table, "unfrozen", "its latest writes may be in its memory alone");
    table_print(&table);
}

static int inspect(struct cli *cli)
{
    auto_result const struct hutch_snapshot *snapshot = NULL;
    bool json = false;

    flags_parse(cli, (const struct flag[]){JSON_FLAG(&json), {0}}, (struct operands){1, 1});
    if (cli_connect(cli))
        return STATUS_FAILED;
    if (hutch_snapshot_get(cli->hutch, &(struct hutch_snapshot_ref){cli->argv[0]}, &snapshot) < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(json_from_schema(&rpc_type_snapshot, snapshot));
    else
        print_snapshot(snapshot);
    return 0;
}

static int remove_all(struct cli *cli)
{
    int status = 0;

    flags_parse(cli, (const struct flag[]){{0}}, (struct operands){1, INT_MAX});
    if (cli_connect(cli))
        return STATUS_FAILED;
    for (int i = 0; i < cli->argc; i++) {
        if (hutch_snapshot_delete(cli->hutch, &(struct hutch_snapshot_ref){cli->argv[i]}, NULL) < 0)
            status = cli_fail_call(cli);
        else
            puts(cli->argv[i]); /* The daemon has checked that it is a plain name. */
    }
    return status;
}

static const struct command commands[] = {
    {"snapshot create", take, "SANDBOX", "Take a snapshot, and print its id"},
    {"snapshot ls", cli_snapshots, "[SANDBOX | SNAPSHOT]", "The same as 'hutch snapshots'"},
    {"snapshot inspect", inspect, "SNAPSHOT", "Describe a snapshot"},
    {"snapshot rm", remove_all, "SNAPSHOT...", "Delete snapshots",
     "Whatever was made from them is unharmed."},
    {"snapshot export", cli_snapshot_export, "SNAPSHOT", "Write a snapshot as one signed archive"},
    {"snapshot import", cli_snapshot_import, "FILE",
     "Make a snapshot from an archive, and print its id",
     "FILE may be - for standard input. Unless the daemon trusts its key, only the disk is kept."},
    {"snapshot key", cli_snapshot_key, "",
     "Print the public key that this daemon's archives carry"},
};

int cli_snapshot(struct cli *cli)
{
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (text_equal(commands[i].name + strlen("snapshot "), cli->argv[1])) {
            cli->command = &commands[i];
            cli->argc--;
            cli->argv++;
            return commands[i].run(cli);
        }
    }
    return take(cli);
}
