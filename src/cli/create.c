#include "cli/create.h"

#include "base/clock.h"
#include "cli/json.h"
#include "rpc/value.h"

#include <poll.h>
#include <stdio.h>

#define PATIENCE_MS 1000

struct creation {
    const struct hutch_sandbox *sandbox;
    bool answered;
};

void create_params_fini(struct hutch_sandbox_create_params *params)
{
    flags_free_pairs(&params->labels);
    flags_free_pairs(&params->env);
    rules_free(&params->allow);
    rules_free(&params->deny);
    free((void *)params->secrets.items);
}

static void on_created(void *arg, const struct hutch_error *error,
                       const struct hutch_sandbox *sandbox)
{
    struct creation *creation = arg;

    creation->answered = true;
    if (error) {
        cli_fail_with(error);
        return;
    }
    rules_warn(sandbox->warnings);
    creation->sandbox = rpc_value_copy(&rpc_type_sandbox, sandbox);
}

const struct hutch_sandbox *create_sandbox(struct cli *cli,
                                           const struct hutch_sandbox_create_params *params)
{
    uint64_t began_us = clock_steady_us();
    bool may_explain = isatty(STDERR_FILENO) && !params->snapshot;
    struct creation creation = {0};

    if (params->cold && !params->snapshot)
        flags_refuse(cli, "--cold needs --from");
    if (!hutch_sandbox_create_async(cli->hutch, params, on_created, &creation)) {
        cli_fail_call(cli);
        return NULL;
    }

    /* A lost connection ends this too, by failing the call. */
    while (!creation.answered) {
        uint64_t waited_ms = (clock_steady_us() - began_us) / 1000;

        if (may_explain && waited_ms >= PATIENCE_MS) {
            cli_say("%s the first sandbox of an image and size boots a template, which takes a "
                    "few seconds",
                    params->wait_ms ? "waiting for room, or for a boot:" : "starting:");
            may_explain = false;
        }
        poll(&(struct pollfd){hutch_fd(cli->hutch), hutch_events(cli->hutch)}, 1,
             may_explain ? PATIENCE_MS - (int)waited_ms : -1);
        hutch_dispatch(cli->hutch);
    }
    return creation.sandbox;
}

int create_undo(struct cli *cli, const struct hutch_sandbox *sandbox)
{
    struct hutch *hutch = cli->hutch;

    if (!hutch || hutch_sandbox_destroy(hutch, &(struct hutch_sandbox_ref){sandbox->id}, NULL) == 0)
        return 0;
    /* The sandbox is ephemeral, so without the connection it is as good as gone. */
    if (hutch_events(hutch) == 0 || hutch_last_error(hutch)->code == HUTCH_ERR_SANDBOX_NOT_FOUND)
        return 0;
    return cli_fail("cannot destroy sandbox %s: %s", sandbox->id, hutch_last_error(hutch)->message);
}

int cli_create(struct cli *cli)
{
    auto_create_params struct hutch_sandbox_create_params params = {0};
    auto_value const struct hutch_sandbox *sandbox = NULL;
    bool json = false;
    const struct flag flags[] = {
        CREATE_FLAGS(&params), ENV_FLAG(&params.env), JSON_FLAG(&json), {0}};

    flags_parse(cli, flags, (struct operands){0});
    if (cli_connect(cli) == 0)
        sandbox = create_sandbox(cli, &params);
    if (!sandbox)
        return STATUS_FAILED;

    if (json)
        json_print(json_from_schema(&rpc_type_sandbox, sandbox));
    else
        puts(sandbox->id);
    return 0;
}
