/* `hutch exec`, and `hutch run`, which is the same inside a sandbox of its own. */
#include "base/random.h"
#include "cli/create.h"
#include "cli/image.h"
#include "cli/json.h"
#include "cli/relay.h"
#include "rpc/value.h"

#include <inttypes.h>
#include <stdio.h>

struct exec {
    struct hutch_process_run_params params;
    bool interactive;
    struct relay relay;
    const struct hutch_outcome *outcome;
};

/* clang-format off */
#define EXEC_FLAGS(exec) \
    {'i', "interactive", NULL, flag_switch, &(exec)->interactive, "pass on our standard input"}, \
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
    rpc_value_free(exec->outcome);
}

static struct hutch_strings operands_from(const struct cli *cli, int first)
{
    return (struct hutch_strings){(const char *const *)cli->argv + first,
                                  (size_t)(cli->argc - first)};
}

static void on_ended(void *arg, const struct hutch_error *error,
                     const struct hutch_outcome *outcome)
{
    struct exec *exec = arg;

    if (outcome)
        exec->outcome = rpc_value_copy(&rpc_type_outcome, outcome);
    relay_answered(&exec->relay, error);
}

static int report_outcome(const struct exec *exec)
{
    const struct hutch_outcome *outcome = exec->outcome;
    const char *program = exec->params.argv.items[0];

    if (outcome->stdout_dropped || outcome->stderr_dropped)
        cli_say("%" PRIu64 " bytes of output were lost in the sandbox",
                outcome->stdout_dropped + outcome->stderr_dropped);
    if (outcome->ending == HUTCH_ENDING_TIMED_OUT) {
        cli_say("%s timed out after %gs, and was killed", program,
                (double)exec->params.timeout_ms / 1e3);
        return STATUS_TIMEOUT;
    }
    if (outcome->ending == HUTCH_ENDING_OUT_OF_MEMORY)
        cli_say("%s was killed: the sandbox ran out of memory (--memory gives a new one more)",
                program);
    return (int)outcome->exit_code;
}

static int run_attached(struct cli *cli, struct exec *exec)
{
    struct hutch_process_run_params params = exec->params;
    struct relay *relay = &exec->relay;
    char process[ID_SIZE];

    /* Choosing its id ourselves lets us signal it before the call has told us anything. */
    random_id(process);
    params.process = process;
    *relay = (struct relay){.cli = cli, .sandbox = params.sandbox, .process = process};

    if (exec->interactive)
        params.stdin_stream = relay_upload(relay, STDIN_FILENO, "standard input");
    params.stdout_stream = relay_download(relay, STDOUT_FILENO, "standard output");
    params.stderr_stream = relay_download(relay, STDERR_FILENO, "standard error");
    return relay_run(relay, hutch_process_run_async(cli->hutch, &params, on_ended, exec))
               ?: report_outcome(exec);
}

static int run_detached(struct cli *cli, const struct hutch_process_run_params *command, bool json)
{
    auto_result const struct hutch_process_start_result *started = NULL;
    struct hutch_process_start_params params = {
        .sandbox = command->sandbox,
        .argv = command->argv,
        .env = command->env,
        .cwd = command->cwd,
        .user = command->user,
        .timeout_ms = command->timeout_ms,
        .service = command->service,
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
    auto_with(exec_fini) struct exec exec = {0};
    bool detach = false, json = false;
    const struct flag flags[] = {
        EXEC_FLAGS(&exec),
        {'d', "detach", NULL, flag_switch, &detach, "leave it running, and print its process's id"},
        {0, "json", NULL, flag_switch, &json, "with --detach, print JSON"},
        {0},
    };

    flags_parse(cli, flags, (struct operands){2, INT_MAX, .command_at = 2});
    if (detach && exec.interactive)
        flags_refuse(cli, "a detached command cannot read our input: drop -d or -i");
    if (json && !detach)
        flags_refuse(cli, "--json needs --detach; otherwise the output is the command's own");
    exec.params.sandbox = cli->argv[0];
    exec.params.argv = operands_from(cli, 1);

    return cli_connect(cli)
               ?: (detach ? run_detached(cli, &exec.params, json) : run_attached(cli, &exec));
}

int cli_run(struct cli *cli)
{
    auto_create_params struct hutch_sandbox_create_params create = {.ephemeral = true};
    auto_value const struct hutch_sandbox *sandbox = NULL;
    auto_value const struct hutch_image_config *own = NULL;
    auto_with(exec_fini) struct exec exec = {0};
    const struct flag flags[] = {CREATE_FLAGS(&create), EXEC_FLAGS(&exec), {0}};
    int status, cleanup;

    flags_parse(cli, flags, (struct operands){0, INT_MAX, .command_at = 1});
    if (cli->argc == 0 && !create.image)
        flags_refuse(cli, "expected a command, or an --image that has one");
    if (cli_connect(cli) == 0 && (cli->argc || cli_image_command(cli, create.image, &own) == 0))
        sandbox = create_sandbox(cli, &create);
    if (!sandbox)
        return STATUS_FAILED;

    exec.params.sandbox = sandbox->id;
    exec.params.argv = own ? own->cmd : operands_from(cli, 0);
    status = run_attached(cli, &exec);
    cleanup = create_undo(cli, sandbox);
    return status ?: cleanup;
}
