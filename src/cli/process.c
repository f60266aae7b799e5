/* `hutch ps`, `attach`, `wait` and `kill`: for commands that are already in a sandbox. */
#include "base/mem.h"
#include "base/units.h"
#include "cli/follow.h"
#include "cli/json.h"
#include "cli/table.h"
#include "rpc/encode.h"

#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define SIGNAL_MAX 64

static void add_state(struct table *table, const struct hutch_process *process)
{
    if (process->running)
        table_add(table, "%s", process->service ? "serving" : "running");
    else
        table_add(table, "%s(%u)", rpc_enum_name(&rpc_enum_ending, process->ending) ?: "ended",
                  process->signal ?: process->exit_code);
}

static void add_row(struct table *table, const struct hutch_process *process)
{
    auto_buf struct buf command = {0};

    for (size_t i = 0; i < process->argv.count; i++)
        buf_printf(&command, "%s%s", i ? " " : "", process->argv.items[i]);
    table_add(table, "%s", process->process);
    table_add(table, "%u", process->pid);
    add_state(table, process);
    table_add_duration(table, process->duration_us);
    table_add_duration(table, process->cpu_us);
    table_add(table, "%.1fM", (double)process->peak_memory_bytes / MiB);
    table_add(table, "%s", buf_text(&command));
}

int cli_ps(struct cli *cli)
{
    auto_result const struct hutch_process_list_result *list = NULL;
    auto_table struct table table = {0};
    bool all = false, quiet = false, json = false;
    const struct flag flags[] = {
        {'a', "all", NULL, flag_switch, &all, "also those that have ended"},
        {'q', "quiet", NULL, flag_switch, &quiet, "print ids alone"},
        JSON_FLAG(&json),
        {0},
    };
    json_t *array;

    flags_parse(cli, flags, (struct operands){1, 1});
    if (quiet && json)
        flags_refuse(cli, "choose one of --quiet and --json");
    if (cli_connect(cli))
        return STATUS_FAILED;
    if (hutch_process_list(cli->hutch, &(struct hutch_process_list_params){cli->argv[0]}, &list) <
        0)
        return cli_fail_call(cli);

    array = json ? json_array() : NULL;
    if (!quiet)
        table_add_all(&table, "ID", "PID", "STATE", "TIME", "CPU", "PEAK", "COMMAND");
    table.columns = MAX(table.count, 1);
    for (size_t i = 0; i < list->processes.count; i++) {
        const struct hutch_process *process = list->processes.items[i];

        if (!all && !process->running)
            continue;
        if (json)
            json_array_append_new(array, json_from_schema(&rpc_type_process, process));
        else if (quiet)
            table_add(&table, "%s", process->process);
        else
            add_row(&table, process);
    }
    if (json)
        json_print(array);
    else
        table_print(&table);
    return 0;
}

static int flag_offset(const char *text, void *to, struct error *err)
{
    return units_count(text, 0, INT64_MAX, to, err);
}

int cli_attach(struct cli *cli)
{
    struct follow follow = {.relay.cli = cli, .reconnect_ms = FOLLOW_RECONNECT_MS};
    uint64_t stdout_offset = 0, stderr_offset = 0;
    const struct flag flags[] = {
        {'i', "interactive", NULL, flag_switch, &follow.interactive, "pass on our standard input"},
        {0, "stdout-offset", "BYTES", flag_offset, &stdout_offset, "skip this much of its output"},
        {0, "stderr-offset", "BYTES", flag_offset, &stderr_offset, "the same for its errors"},
        {0, "service", NULL, flag_switch, &follow.service, "do not keep the sandbox awake"},
        FOLLOW_RECONNECT_FLAG(&follow),
        {0},
    };

    flags_parse(cli, flags, (struct operands){2, 2});
    follow.relay.sandbox = cli->argv[0];
    follow.relay.process = cli->argv[1];
    return cli_connect(cli) ?: follow_attach(&follow, stdout_offset, stderr_offset);
}

int cli_wait(struct cli *cli)
{
    auto_result const struct hutch_process *process = NULL;
    struct hutch_process_wait_params params = {0};
    bool json = false;
    const struct flag flags[] = {
        {0, "service", NULL, flag_switch, &params.service, "do not keep the sandbox awake"},
        JSON_FLAG(&json),
        {0},
    };

    flags_parse(cli, flags, (struct operands){2, 2});
    params.sandbox = cli->argv[0];
    params.process = cli->argv[1];
    if (cli_connect(cli))
        return STATUS_FAILED;
    if (hutch_process_wait(cli->hutch, &params, &process) < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(json_from_schema(&rpc_type_process, process));
    return follow_status(process->argv.items[0], process->ending, process->exit_code,
                         process->duration_us);
}

static int flag_signal(const char *text, void *to, struct error *err)
{
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;

    if (isdigit((unsigned char)text[0]))
        return units_count(text, 1, SIGNAL_MAX, to, err);
    for (int number = 1; number <= SIGNAL_MAX; number++) {
        if (sigabbrev_np(number) && strcasecmp(name, sigabbrev_np(number)) == 0) {
            *(uint64_t *)to = (uint64_t)number;
            return 0;
        }
    }
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' is not a signal, such as TERM or 15",
                     text);
}

static int send_signal(struct hutch *hutch, struct hutch_process_ref ref, uint32_t signal)
{
    struct hutch_process_signal_params params = {ref.sandbox, ref.process, signal};

    return signal ? hutch_process_signal(hutch, &params, NULL)
                  : hutch_process_kill(hutch, &ref, NULL);
}

int cli_kill(struct cli *cli)
{
    uint64_t signal = 0;
    const struct flag flags[] = {
        {'s', "signal", "SIGNAL", flag_signal, &signal, "only send this to its process group"},
        {0},
    };
    int status = 0;

    flags_parse(cli, flags, (struct operands){2, INT_MAX});
    if (cli_connect(cli))
        return STATUS_FAILED;
    for (int i = 1; i < cli->argc; i++) {
        struct hutch_process_ref ref = {cli->argv[0], cli->argv[i]};

        if (send_signal(cli->hutch, ref, (uint32_t)signal) < 0)
            status = cli_fail_call(cli);
        else
            puts(ref.process); /* The daemon has checked that it is a plain name. */
    }
    return status;
}
