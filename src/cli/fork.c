#include "base/mem.h"
#include "cli/create.h"
#include "cli/json.h"

#include <stdio.h>

/* A list that is absent is inherited, so "none" has to be one that is there, and empty. */
static void *give_none(const struct cli *cli, bool given, const char *flag, const char *opposite)
{
    if (given)
        flags_refuse(cli, "choose one of --%s and --%s", flag, opposite);
    return mem_zalloc(sizeof(struct hutch_pair));
}

static void params_fini(struct hutch_sandbox_fork_params *params)
{
    flags_free_pairs(&params->labels);
    flags_free_pairs(&params->env);
    rules_free(&params->allow);
    rules_free(&params->deny);
    free((void *)params->names.items);
    free((void *)params->secrets.items);
}

int cli_fork(struct cli *cli)
{
    auto_with(params_fini) struct hutch_sandbox_fork_params params = {0};
    auto_result const struct hutch_sandbox_fork_result *result = NULL;
    bool no_network = false, no_secrets = false, no_labels = false, json = false;
    const struct flag flags[] = {
        {'n', "count", "N", flag_count, &params.count, "how many; one for each --name, or 1"},
        {0, "name", "NAME", flag_list, &params.names, "name the next copy"},
        RULE_FLAGS(&params),
        {0, "no-network", NULL, flag_switch, &no_network, "let them reach nothing"},
        {0, "secret", "NAME[:ENV]", flag_list, &params.secrets, "let them use this secret"},
        {0, "no-secrets", NULL, flag_switch, &no_secrets, "let them use none"},
        {'l', "label", "KEY=VALUE", flag_label, &params.labels, "give them this label"},
        {0, "no-labels", NULL, flag_switch, &no_labels, "give them none"},
        ENV_FLAG(&params.env),
        {0, "ttl", "DURATION", flag_ms, &params.ttl_ms, "their time to live"},
        SCHEDULE_FLAGS(&params),
        WAIT_FLAG(&params),
        JSON_FLAG(&json),
        {0},
    };

    flags_parse(cli, flags, (struct operands){1, 1});
    params.sandbox = cli->argv[0];
    if (no_network)
        params.allow.items = give_none(cli, params.allow.items, "no-network", "allow");
    if (no_secrets)
        params.secrets.items = give_none(cli, params.secrets.items, "no-secrets", "secret");
    if (no_labels)
        params.labels.items = give_none(cli, params.labels.items, "no-labels", "label");
    if (cli_connect(cli))
        return STATUS_FAILED;
    if (hutch_sandbox_fork(cli->hutch, &params, &result) < 0)
        return cli_fail_call(cli);

    rules_warn(result->snapshot->warnings);
    if (json)
        json_print(json_from_schema(&rpc_type_sandbox_fork_result, result));
    for (size_t i = 0; !json && i < result->sandboxes.count; i++)
        puts(result->sandboxes.items[i]->id);
    return 0;
}
