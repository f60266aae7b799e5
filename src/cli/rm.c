#include "cli/flags.h"

#include <stdio.h>

int cli_rm(struct cli *cli)
{
    int status;

    flags_parse(cli, (const struct flag[]){{0}}, (struct operands){1, INT_MAX});
    status = cli_connect(cli);
    if (status)
        return status;

    for (int i = 0; i < cli->argc; i++) {
        const char *sandbox = cli->argv[i];

        if (hutch_sandbox_destroy(cli->hutch, &(struct hutch_sandbox_ref){sandbox}, NULL) < 0)
            status = cli_fail_call(cli);
        else
            puts(sandbox); /* The daemon has checked that it is a plain name. */
    }
    return status;
}
