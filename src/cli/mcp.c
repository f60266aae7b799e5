/* `hutch mcp`: reads the operator's policy from the flags, and serves MCP on standard I/O. */
#include "base/text.h"
#include "base/units.h"
#include "cli/create.h"
#include "mcp/server.h"

#include <poll.h>

#define READ_MAX (64 * KiB)
#define BACKLOG_MAX MiB /* of answers that the client has not taken; then we stop reading */

static int flag_tools(const char *text, void *to, struct error *err)
{
    unsigned *withheld = to;

    *withheld = *withheld ?: UINT_MAX;
    do {
        size_t size = strcspn(text, ","), i = 0;

        while (mcp_tools[i] &&
               (strncmp(mcp_tools[i]->name, text, size) != 0 || mcp_tools[i]->name[size]))
            i++;
        if (!mcp_tools[i])
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "there is no tool '%.*s'", (int)size,
                             text);
        *withheld &= ~(1U << i);
        text += size;
    } while (*text++);
    return 0;
}

static int flag_output(const char *text, void *to, struct error *err)
{
    uint64_t size;

    if (units_count(text, MCP_OUTPUT_LEAST, MCP_OUTPUT_MOST, &size, err) < 0)
        return -1;
    *(uint32_t *)to = (uint32_t)size;
    return 0;
}

static bool shapes_a_sandbox(const struct hutch_sandbox_create_params *params)
{
    return params->image || params->cpus || params->memory_mib || params->disk_mib ||
           params->snapshot || params->allow.count || params->deny.count || params->secrets.count ||
           params->env.count || params->labels.count || params->idle;
}

static int take_input(struct mcp_server *server, bool *ended)
{
    char data[READ_MAX];
    ssize_t size = read(STDIN_FILENO, data, sizeof data);

    if (size < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : cli_fail("cannot read standard input: %m");
    *ended = size == 0;
    mcp_server_feed(server, *ended ? "\n" : data, *ended ? 1 : (size_t)size);
    return 0;
}

/* A pipe that has room takes PIPE_BUF bytes without blocking. */
static int give_output(struct buf *out)
{
    ssize_t size = write(STDOUT_FILENO, out->data, MIN(out->size, PIPE_BUF));

    if (size < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : cli_fail("cannot write an answer: %m");
    buf_consume(out, (size_t)size);
    return 0;
}

/* Until the input has ended and all of it is answered, or nobody is left to read the answers. */
static int serve(struct mcp_server *server)
{
    struct mcp_session *session = &server->session;
    bool ended = false;

    while (!ended || session->call_count > 0 || server->out.size > 0) {
        struct pollfd watch[] = {
            {ended || server->out.size > BACKLOG_MAX ? -1 : STDIN_FILENO, POLLIN},
            {STDOUT_FILENO, server->out.size > 0 ? POLLOUT : 0},
            {-1},
        };

        if (session->hutch)
            watch[2] = (struct pollfd){hutch_fd(session->hutch), hutch_events(session->hutch)};
        if (poll(watch, ARRAY_SIZE(watch), -1) < 0 && errno != EINTR)
            return cli_fail("cannot wait: %m");
        if (watch[1].revents & (POLLERR | POLLHUP))
            break;
        if (watch[2].revents)
            mcp_session_dispatch(session);
        if ((watch[0].revents && take_input(server, &ended)) ||
            (watch[1].revents && give_output(&server->out)))
            return STATUS_FAILED;
    }
    return 0;
}

int cli_mcp(struct cli *cli)
{
    auto_create_params struct hutch_sandbox_create_params create = {0};
    auto_result const struct hutch_sandbox *lent = NULL;
    struct hutch_sandbox_ref wanted = {0};
    struct mcp_policy policy = {.shell = "sh",
                                .timeout_ms = 600000,
                                .output_max = 32768,
                                .forks_max = 4,
                                .snapshots_max = 8};
    const struct flag flags[] = {
        TEMPLATE_FLAGS(&create),
        FROM_FLAG(&create),
        RULE_FLAGS(&create),
        {0, "secret", "NAME[:ENV]", flag_list, &create.secrets, "let it use this secret"},
        ENV_FLAG(&create.env),
        {'l', "label", "KEY=VALUE", flag_label, &create.labels, "label all that is made"},
        {0, "idle", "POLICY", flag_idle, &create.idle, "when a sandbox sleeps, as for create"},
        {0, "sandbox", "SANDBOX", flag_text, &wanted.sandbox,
         "work in this one, in place of the flags above"},
        {'u', "user", "USER[:GROUP]", flag_text, &policy.user, "who runs, reads and writes"},
        {'w', "workdir", "DIR", flag_text, &policy.workdir, "the working folder"},
        {0, "shell", "PROGRAM", flag_text, &policy.shell, "what runs commands (sh)"},
        {0, "tools", "NAME,...", flag_tools, &policy.withheld, "offer only these tools"},
        {0, "timeout", "DURATION", flag_ms, &policy.timeout_ms,
         "the longest that a command may ask for (10m)"},
        {0, "max-output", "BYTES", flag_output, &policy.output_max,
         "of a command or a file, in one answer (32768)"},
        {0, "max-forks", "N", flag_count, &policy.forks_max, "at a time (4)"},
        {0, "max-snapshots", "N", flag_count, &policy.snapshots_max, "at a time (8)"},
        {0},
    };
    struct mcp_server server;
    int status;

    flags_parse(cli, flags, (struct operands){0});
    if (wanted.sandbox && shapes_a_sandbox(&create))
        flags_refuse(cli, "--sandbox keeps its own image, sizes, rules, secrets and settings");
    if (cli_connect(cli))
        return STATUS_FAILED;
    if (wanted.sandbox && hutch_sandbox_get(cli->hutch, &wanted, &lent) < 0)
        return cli_fail_call(cli);
    if (isatty(STDIN_FILENO))
        cli_say("waiting for an MCP client on standard input; Ctrl-D ends this");

    policy.socket = cli->socket;
    policy.tenant = cli_chosen_tenant(cli);
    policy.lent = lent;
    policy.create = create;
    mcp_server_init(&server, &policy, take_ptr(cli->hutch));
    status = serve(&server);
    mcp_server_fini(&server);
    return status;
}
