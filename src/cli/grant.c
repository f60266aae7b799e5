/* hutch grant ls and set. */
#include "base/text.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/rules.h"
#include "cli/table.h"

static void print_grants(const struct hutch_grants *grants)
{
    auto_table struct table table = {0};

    table_add_all(&table, "SECRET", "VARIABLE", "PLACEHOLDER");
    table.columns = table.count;
    for (size_t i = 0; i < grants->grants.count; i++) {
        const struct hutch_grant *grant = grants->grants.items[i];

        table_add_all(&table, grant->secret, grant->env, grant->placeholder);
    }
    table_print(&table);
}

static int call(struct cli *cli, bool set, const struct hutch_grants **grants)
{
    const struct hutch_grant_set_params params = {
        .sandbox = cli->argv[1],
        .secrets = {(const char *const *)cli->argv + 2, (size_t)cli->argc - 2},
    };

    if (set)
        return hutch_grant_set(cli->hutch, &params, grants);
    return hutch_grant_get(cli->hutch, &(struct hutch_sandbox_ref){params.sandbox}, grants);
}

int cli_grant(struct cli *cli)
{
    auto_result const struct hutch_grants *grants = NULL;
    bool json = false, set;
    int status;

    flags_parse(cli, (const struct flag[]){JSON_FLAG(&json), {0}}, (struct operands){2, INT_MAX});
    set = text_equal(cli->argv[0], "set");
    if (!set && (!text_equal(cli->argv[0], "ls") || cli->argc > 2))
        flags_refuse(cli, "expected %s", cli->command->operands);
    status = cli_connect(cli);
    if (status)
        return status;
    if (call(cli, set, &grants) < 0)
        return cli_fail_call(cli);

    rules_warn(grants->warnings);
    if (json)
        json_print(json_from_schema(&rpc_type_grants, grants));
    else
        print_grants(grants);
    return 0;
}
