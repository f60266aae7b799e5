/* `hutch policy` and `hutch ca`: what sandboxes may reach, and whom they trust on the way. */
#include "base/text.h"
#include "cli/json.h"
#include "cli/rules.h"

#include <stdio.h>

#define STATUS_DENIED 1

static int show(const struct hutch_policy *policy, bool json)
{
    auto_table struct table table = {.columns = 2};

    if (json) {
        json_print(json_from_schema(&rpc_type_policy, policy));
    } else {
        rules_add_rows(&table, policy);
        table_print(&table);
    }
    rules_warn(policy->warnings);
    return 0;
}

static int get(struct cli *cli, const struct hutch_policy_check_params *given, bool json)
{
    auto_result const struct hutch_policy *policy = NULL;

    if (hutch_policy_get(cli->hutch, &(struct hutch_sandbox_ref){given->sandbox}, &policy) < 0)
        return cli_fail_call(cli);
    return show(policy, json);
}

static int set(struct cli *cli, const struct hutch_policy_check_params *given, bool json)
{
    struct hutch_policy_set_params params = {
        .sandbox = given->sandbox, .allow = given->allow, .deny = given->deny};
    auto_result const struct hutch_policy *policy = NULL;

    if (hutch_policy_set(cli->hutch, &params, &policy) < 0)
        return cli_fail_call(cli);
    return show(policy, json);
}

static int check(struct cli *cli, const struct hutch_policy_check_params *given, bool json)
{
    auto_result const struct hutch_policy_check_result *verdict = NULL;
    auto_table struct table sentence = {.columns = 1};

    if (hutch_policy_check(cli->hutch, given, &verdict) < 0)
        return cli_fail_call(cli);
    if (json) {
        json_print(json_from_schema(&rpc_type_policy_check_result, verdict));
    } else {
        table_add(&sentence, "%s", verdict->reason);
        table_print(&sentence);
    }
    rules_warn(verdict->warnings);
    return verdict->access == HUTCH_ACCESS_DENIED ? STATUS_DENIED : 0;
}

/* Returns false, having taken nothing, unless the first operand is this word. */
static bool take_word(struct cli *cli, const char *word)
{
    if (!text_equal(cli->argv[0], word))
        return false;
    cli->argv++;
    cli->argc--;
    return true;
}

/* The operands that are left can only be the sandbox, if --sandbox has not named it. */
static void take_sandbox(struct cli *cli, struct hutch_policy_check_params *given)
{
    int room = given->sandbox ? 0 : 1;

    if (cli->argc > room)
        flags_refuse(cli, "unexpected argument '%s'", cli->argv[room]);
    if (cli->argc > 0)
        given->sandbox = cli->argv[0];
}

static void given_fini(struct hutch_policy_check_params *given)
{
    rules_free(&given->allow);
    rules_free(&given->deny);
}

int cli_policy(struct cli *cli)
{
    auto_with(given_fini) struct hutch_policy_check_params given = {0};
    bool json = false, has_rules, setting;
    const struct flag flags[] = {
        RULE_FLAGS(&given),
        {0, "sandbox", "SANDBOX", flag_text, &given.sandbox, "whose rules to use"},
        {0, "method", "METHOD", flag_text, &given.method, "the HTTP method to check (GET)"},
        JSON_FLAG(&json),
        {0},
    };

    flags_parse(cli, flags, (struct operands){1, 3});
    has_rules = given.allow.count > 0 || given.deny.count > 0;
    if (take_word(cli, "check")) {
        if (cli->argc == 0)
            flags_refuse(cli, "expected a URL, a name or an address to check");
        given.target = cli->argv[--cli->argc];
        take_sandbox(cli, &given);
        if (given.sandbox && has_rules)
            flags_refuse(cli, "give a sandbox or rules to check against, not both");
        return cli_connect(cli) ?: check(cli, &given, json);
    }

    setting = !take_word(cli, "get") && take_word(cli, "set");
    take_sandbox(cli, &given);
    if (!given.sandbox)
        flags_refuse(cli, "expected SANDBOX");
    if (given.method)
        flags_refuse(cli, "--method is for 'check'");
    if (has_rules && !setting)
        flags_refuse(cli, "rules are for 'set' and 'check'");
    return cli_connect(cli) ?: (setting ? set : get)(cli, &given, json);
}

int cli_ca(struct cli *cli)
{
    auto_result const struct hutch_ca_rotate_result *authority = NULL;
    bool json = false;
    const struct flag flags[] = {JSON_FLAG(&json), {0}};

    flags_parse(cli, flags, (struct operands){1, 1});
    if (!take_word(cli, "rotate"))
        flags_refuse(cli, "expected rotate");
    if (cli_connect(cli) != 0)
        return STATUS_FAILED;
    if (hutch_ca_rotate(cli->hutch, NULL, &authority) < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(json_from_schema(&rpc_type_ca_rotate_result, authority));
    else
        puts(authority->id);
    return 0;
}
