/* `hutch exec`, and `hutch run`, which is the same inside a sandbox of its own. */
#include "base/random.h"
#include "cli/create.h"
#include "cli/follow.h"
#include "cli/image.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "rpc/value.h"

#include <stdio.h>

struct exec {
    struct hutch_process_run_params params;
    struct follow follow;
    struct hutch_terminal size;
};

/* clang-format off */
#define EXEC_FLAGS(exec) \
    {'i', "interactive", NULL, flag_switch, &(exec)->follow.interactive, \
     "pass on our standard input"}, \
    {'t', "tty", NULL, flag_switch, &(exec)->follow.relay.terminal, "give the command a terminal"}, \
    ENV_FLAG(&(exec)->params.env), \
    {'w', "workdir", "DIR", flag_text, &(exec)->params.cwd, "the working folder"}, \
    {'u', "user", "USER[:GROUP]", flag_text, &(exec)->params.user, "by name or number"}, \
    {0, "timeout", "DURATION", flag_ms, &(exec)->params.timeout_ms, \
     "kill the command after this long, such as 30s or 5m"}, \
    {0, "service", NULL, flag_switch, &(exec)->params.service, "do not keep the sandbox awake"}
/* clang-format on */

static void exec_fini(struct exec *exec)
{
    flags_free_pairs(&exec->params.env);
}

static struct hutch_strings operands_from(const struct cli *cli, int first)
{
    return (struct hutch_strings){(const char *const *)cli->argv + first,
                                  (size_t)(cli->argc - first)};
}

static void aim(struct exec *exec, const char *sandbox, struct hutch_strings argv)
{
    exec->params.sandbox = sandbox;
    exec->params.argv = argv;
    if (exec->follow.relay.terminal) {
        exec->size = terminal_size();
        exec->params.terminal = &exec->size;
    }
}

static int run_attached(struct cli *cli, const struct exec *exec)
{
    struct hutch_process_run_params params = exec->params;
    struct follow follow = exec->follow;
    char process[ID_SIZE];

    /* Choosing its id ourselves lets us reach it before the call has told us anything. */
    random_id(process);
    params.process = params.process ?: process;
    follow.service = params.service;
    follow.relay.cli = cli;
    follow.relay.sandbox = params.sandbox;
    follow.relay.process = params.process;
    follow.relay.owns = true;
    return follow_run(&follow, params);
}

static int run_detached(struct cli *cli, const struct exec *exec, bool json)
{
    const struct hutch_process_run_params *command = &exec->params;
    auto_result const struct hutch_process_start_result *started = NULL;
    struct hutch_process_start_params params = {
        .sandbox = command->sandbox,
        .argv = command->argv,
        .env = command->env,
        .cwd = command->cwd,
        .user = command->user,
        .timeout_ms = command->timeout_ms,
        .process = command->process,
        .service = command->service,
        .terminal = command->terminal,
        .keep_stdin = exec->follow.interactive,
    };

    if (hutch_process_start(cli->hutch, &params, &started) < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(json_from_schema(&rpc_type_process_start_result, started));
    else
        puts(started->process); /* The decoder has checked that it is a plain name. */
    return 0;
}

int cli_exec(struct cli *cli)
{
    auto_with(exec_fini) struct exec exec = {.follow.reconnect_ms = FOLLOW_RECONNECT_MS};
    bool detach = false, json = false;
    const struct flag flags[] = {
        EXEC_FLAGS(&exec),
        {'d', "detach", NULL, flag_switch, &detach, "leave it running, and print its process's id"},
        {0, "id", "NAME", flag_text, &exec.params.process, "the id for its process"},
        FOLLOW_RECONNECT_FLAG(&exec.follow),
        {0, "json", NULL, flag_switch, &json, "with --detach, print JSON"},
        {0},
    };

    flags_parse(cli, flags, (struct operands){2, INT_MAX, .command_at = 2});
    if (json && !detach)
        flags_refuse(cli, "--json needs --detach; otherwise the output is the command's own");
    aim(&exec, cli->argv[0], operands_from(cli, 1));
    return cli_connect(cli) ?: (detach ? run_detached(cli, &exec, json) : run_attached(cli, &exec));
}

int cli_run(struct cli *cli)
{
    auto_create_params struct hutch_sandbox_create_params create = {.ephemeral = true};
    auto_value const struct hutch_sandbox *sandbox = NULL;
    auto_value const struct hutch_image_config *own = NULL;
    auto_with(exec_fini) struct exec exec = {.follow.ephemeral = true};
    const struct flag flags[] = {CREATE_FLAGS(&create), EXEC_FLAGS(&exec), {0}};
    int status, cleanup;

    flags_parse(cli, flags, (struct operands){0, INT_MAX, .command_at = 1});
    if (cli->argc == 0 && !create.image)
        flags_refuse(cli, "expected a command, or an --image that has one");
    if (cli_connect(cli) == 0 && (cli->argc || cli_image_command(cli, create.image, &own) == 0))
        sandbox = create_sandbox(cli, &create);
    if (!sandbox)
        return STATUS_FAILED;

    aim(&exec, sandbox->id, own ? own->cmd : operands_from(cli, 0));
    status = run_attached(cli, &exec);
    cleanup = create_undo(cli, sandbox);
    return status ?: cleanup;
}
