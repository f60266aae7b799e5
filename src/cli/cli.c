#include "cli/cli.h"

#include "base/mem.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

const char *cli_chosen_tenant(const struct cli *cli)
{
    const char *inherited = getenv("HUTCH_TENANT");

    return cli->tenant ?: inherited && inherited[0] ? inherited : NULL;
}

int cli_connect_as_self(struct cli *cli)
{
    cli->hutch = hutch_new();
    return hutch_connect(cli->hutch, cli->socket) < 0 ? cli_fail_call(cli) : 0;
}

int cli_connect(struct cli *cli)
{
    struct hutch_connection_assume_params params = {cli_chosen_tenant(cli)};
    int status = cli_connect_as_self(cli);

    if (status == 0 && params.tenant && hutch_connection_assume(cli->hutch, &params, NULL) < 0)
        return cli_fail_call(cli);
    return status;
}

void cli_say(const char *format, ...)
{
    auto_buf struct buf line = {0};
    auto_free char *text = NULL;
    va_list args;

    va_start(args, format);
    mem_check(vasprintf(&text, format, args) < 0 ? NULL : text);
    va_end(args);

    text_escape(&line, text, strlen(text), "", "");
    fflush(stdout);
    fprintf(stderr, "hutch: %s\n", buf_text(&line));
}

int cli_fail_with(const struct hutch_error *error)
{
    cli_say("%s%s", error->message,
            error->code == HUTCH_ERR_INCOMPATIBLE
                ? " (create, run, resume and rollback take --cold)"
                : "");
    switch (error->code) {
    case HUTCH_ERR_PROGRAM_NOT_FOUND:
        return STATUS_NOT_FOUND;
    case HUTCH_ERR_PROGRAM_NOT_RUNNABLE:
        return STATUS_NOT_RUNNABLE;
    default:
        return STATUS_FAILED;
    }
}

int cli_fail_call(const struct cli *cli)
{
    return cli_fail_with(hutch_last_error(cli->hutch));
}
