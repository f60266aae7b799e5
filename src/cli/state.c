/* `hutch pause`, `suspend`, `resume`, `rollback` and `update`: one call for each sandbox. */
#include "base/text.h"
#include "cli/create.h"
#include "cli/json.h"

#include <stdio.h>

typedef int change_fn(struct hutch *hutch, const char *name, void *params,
                      const struct hutch_sandbox **sandbox);

/* Goes on after an error. Prints each operand that was changed, or an array of those sandboxes. */
static int change_each(struct cli *cli, change_fn *change, void *params, bool json)
{
    json_auto_t *array = json_array();
    int status = cli_connect(cli);

    if (status)
        return status;
    for (int i = 0; i < cli->argc; i++) {
        auto_result const struct hutch_sandbox *sandbox = NULL;

        if (change(cli->hutch, cli->argv[i], params, &sandbox) < 0)
            status = cli_fail_call(cli);
        else if (json)
            json_array_append_new(array, json_from_schema(&rpc_type_sandbox, sandbox));
        else
            puts(cli->argv[i]); /* The daemon has checked that it is a plain name. */
    }
    if (json)
        json_print(take_ptr(array));
    return status;
}

static int pause_one(struct hutch *hutch, const char *name, void *hold,
                     const struct hutch_sandbox **sandbox)
{
    return hutch_sandbox_pause(hutch, &(struct hutch_sleep){name, *(bool *)hold}, sandbox);
}

static int suspend_one(struct hutch *hutch, const char *name, void *hold,
                       const struct hutch_sandbox **sandbox)
{
    return hutch_sandbox_suspend(hutch, &(struct hutch_sleep){name, *(bool *)hold}, sandbox);
}

static int put_to_sleep(struct cli *cli, change_fn *change)
{
    bool hold = false, json = false;
    const struct flag flags[] = {
        {0, "hold", NULL, flag_switch, &hold, "let nothing but 'hutch resume' wake it"},
        JSON_FLAG(&json),
        {0},
    };

    flags_parse(cli, flags, (struct operands){1, INT_MAX});
    return change_each(cli, change, &hold, json);
}

int cli_pause(struct cli *cli)
{
    return put_to_sleep(cli, pause_one);
}

int cli_suspend(struct cli *cli)
{
    return put_to_sleep(cli, suspend_one);
}

static int resume_one(struct hutch *hutch, const char *name, void *arg,
                      const struct hutch_sandbox **sandbox)
{
    struct hutch_sandbox_resume_params *params = arg;

    params->sandbox = name;
    return hutch_sandbox_resume(hutch, params, sandbox);
}

int cli_resume(struct cli *cli)
{
    struct hutch_sandbox_resume_params params = {0};
    bool json = false;
    const struct flag flags[] = {COLD_FLAG(&params), WAIT_FLAG(&params), JSON_FLAG(&json), {0}};

    flags_parse(cli, flags, (struct operands){1, INT_MAX});
    return change_each(cli, resume_one, &params, json);
}

int cli_rollback(struct cli *cli)
{
    auto_result const struct hutch_sandbox *sandbox = NULL;
    struct hutch_sandbox_rollback_params params = {0};
    bool json = false;
    const struct flag flags[] = {COLD_FLAG(&params), WAIT_FLAG(&params), JSON_FLAG(&json), {0}};

    flags_parse(cli, flags, (struct operands){2, 2});
    params.sandbox = cli->argv[0];
    params.snapshot = cli->argv[1];
    if (cli_connect(cli))
        return STATUS_FAILED;
    if (hutch_sandbox_rollback(cli->hutch, &params, &sandbox) < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(json_from_schema(&rpc_type_sandbox, sandbox));
    else
        puts(params.sandbox);
    return 0;
}

static int update_one(struct hutch *hutch, const char *name, void *arg,
                      const struct hutch_sandbox **sandbox)
{
    struct hutch_sandbox_update_params *params = arg;

    params->sandbox = name;
    return hutch_sandbox_update(hutch, params, sandbox);
}

static int flag_new_ttl(const char *text, void *to, struct error *err)
{
    struct hutch_sandbox_update_params *params = to;

    params->ttl_ms = 0;
    params->no_ttl = text_equal(text, "none");
    return params->no_ttl ? 0 : flag_ms(text, &params->ttl_ms, err);
}

int cli_update(struct cli *cli)
{
    struct hutch_sandbox_update_params params = {0};
    bool json = false;
    const struct flag flags[] = {
        {0, "ttl", "DURATION", flag_new_ttl, &params, "a new time to live, from now; or none"},
        SCHEDULE_FLAGS(&params),
        JSON_FLAG(&json),
        {0},
    };

    flags_parse(cli, flags, (struct operands){1, INT_MAX});
    if (!params.ttl_ms && !params.no_ttl && !params.on_expiry && !params.idle &&
        !params.checkpoints.items)
        flags_refuse(cli, "expected a flag that says what to change");
    return change_each(cli, update_one, &params, json);
}
