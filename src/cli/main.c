/* hutch, the command line: finds the command, and runs it. */
#include "base/spawn.h"
#include "base/text.h"
#include "cli/flags.h"

#include <fcntl.h>
#include <stdio.h>

static int become(const char *helper, char **argv)
{
    char path[PATH_MAX];
    struct error err;

    if (spawn_find_own(helper, path, &err) < 0)
        return cli_fail("%s", err.message);
    execv(path, argv);
    return cli_fail("cannot run %s: %m", path);
}

static int run_setup(struct cli *cli)
{
    return become("hutch-setup", cli->argv);
}

#define STATUS_HELP                                                                                \
    "The exit status is the command's own; 128+N if signal N ended it; 124 if its time ran out;\n" \
    "125 if hutch failed; 126 if it cannot be executed; 127 if it does not exist."

#define WAKE_HELP "Without --hold, any command that needs the guest wakes it."

#define POLICY_HELP                                                                                \
    "'set' replaces all the rules; with none, it cuts the sandbox off. 'check' explains the "      \
    "verdict\n"                                                                                    \
    "for a URL, NAME[:PORT] or ADDRESS[:PORT], and exits with 1 if that is a denial. Rules:\n"     \
    "  example.com, *.example.com:8443     HTTP and HTTPS, inspected\n"                            \
    "  'GET,HEAD https://example.com/v1/'  those methods, if any, at and below that path\n"        \
    "  tls://example.com                   TLS, not decrypted\n"                                   \
    "  tcp://example.com:22                any protocol on that port\n"                            \
    "  198.51.100.0/24[:PORT]              TCP to those addresses\n"                               \
    "  udp://198.51.100.7:123              UDP to that address\n"                                  \
    "  public                              TCP to every public address"

static const struct command commands[] = {
    {"setup", run_setup, "", "Prepare the guest kernel, the stock images and Firecracker"},
    {"doctor", cli_doctor, "", "Check this host and its daemon, and say how to fix what is wrong",
     "The exit status is 1 if a check fails. Warnings do not count."},
    {"run", cli_run, "[--] [COMMAND [ARG]...]", "Run a command in a new sandbox, then destroy it",
     STATUS_HELP},
    {"create", cli_create, "", "Make a sandbox, and print its id"},
    {"exec", cli_exec, "SANDBOX [--] COMMAND [ARG]...", "Run a command in a sandbox", STATUS_HELP},
    {"ps", cli_ps, "SANDBOX", "List the commands in a sandbox"},
    {"attach", cli_attach, "SANDBOX PROCESS", "Show a command's output, and follow it to its end",
     "Ctrl-C leaves the command running. With -i on its terminal, Ctrl-P Ctrl-Q "
     "does.\n" STATUS_HELP},
    {"wait", cli_wait, "SANDBOX PROCESS", "Wait for a command to end", STATUS_HELP},
    {"kill", cli_kill, "SANDBOX PROCESS...", "Kill commands with all their descendants"},
    {"cp", cli_cp, "SOURCE DESTINATION", "Copy a file or folder into or out of a sandbox",
     "One of the two is SANDBOX:PATH. The other is a path here, or - for standard input or "
     "output.\n"
     "If the destination is a folder, the source keeps its name inside it.\n"
     "FOLDER/. is that folder's contents. Through -, a folder travels as a tar archive."},
    {"port", cli_port, "SANDBOX [HOSTPORT:]PORT...", "Forward ports of 127.0.0.1 to a sandbox",
     "It prints each address, and runs until it is interrupted. HOSTPORT 0 picks a free one."},
    {"ls", cli_ls, "", "List sandboxes"},
    {"inspect", cli_inspect, "SANDBOX", "Describe a sandbox"},
    {"stats", cli_stats, "[SANDBOX]...", "Show what sandboxes use: CPU, memory, disk and network",
     "CPU is the share of one core between two readings. JSON has totals, and needs only one."},
    {"logs", cli_logs, "SANDBOX", "Show a sandbox's console, its VMM's errors, and why it failed"},
    {"events", cli_events, "[SANDBOX]", "Show what has happened, to one sandbox or to all",
     "Each line has the event's number, which --after takes, and its time, sandbox, caller, kind\n"
     "and details. The sandbox may be one that has been destroyed."},
    {"rm", cli_rm, "SANDBOX...", "Destroy sandboxes, in any state"},
    {"pause", cli_pause, "SANDBOX...", "Stop sandboxes, and keep them in memory", WAKE_HELP},
    {"suspend", cli_suspend, "SANDBOX...", "Save sandboxes to disk, and free their memory",
     WAKE_HELP},
    {"resume", cli_resume, "SANDBOX...", "Wake sandboxes that are paused or suspended"},
    {"update", cli_update, "SANDBOX...", "Change when sandboxes sleep, are saved and end",
     "What is not named stays as it is, and nothing is woken."},
    {"snapshot", cli_snapshot, "SANDBOX", "Take a snapshot and print its id, or manage snapshots",
     "hutch snapshot create | ls | inspect | rm | export | import | key each have their own "
     "--help."},
    {"snapshots", cli_snapshots, "[SANDBOX | SNAPSHOT]", "Draw the family tree of snapshots",
     "* is a snapshot and o a sandbox. Each descends from the * that it hangs from, or is just "
     "below."},
    {"fork", cli_fork, "SANDBOX", "Copy a sandbox with its processes, and print the copies' ids",
     "The copies have the sandbox's settings. A flag replaces that whole setting, but -e adds."},
    {"rollback", cli_rollback, "SANDBOX SNAPSHOT",
     "Put a snapshot in place of a sandbox's memory and disk"},
    {"image", cli_image, "pull | import | build | cache | ls | inspect | tag | rm ...",
     "Bring in container images, and name them", "Each of those has its own --help."},
    {"secret", cli_secret, "set NAME | ls | rm NAME...",
     "Keep credentials that sandboxes can use but not read",
     "'set' reads the value from standard input, or from --file. Without --host it keeps the\n"
     "binding. Without --header, --in-header or --query, the placeholder is replaced in the\n"
     "Authorization header."},
    {"grant", cli_grant, "ls SANDBOX | set SANDBOX [SECRET[:ENV]]...",
     "Show or replace the secrets that a sandbox may use"},
    {"policy", cli_policy, "[get|set] SANDBOX | check [SANDBOX] TARGET",
     "Show, replace or try out what a sandbox may reach", POLICY_HELP},
    {"tenant", cli_tenant, "[ls]", "Show what the tenant has and may have, or list all tenants"},
    {"restrict", cli_restrict, "SANDBOX [--] COMMAND [ARG]...",
     "Run a program here with a connection that can reach only one sandbox",
     "The connection is an open descriptor, which HUTCH_SOCKET names. That confines the program\n"
     "only if it cannot open the daemon's socket for itself: run it as another user."},
    {"mcp", cli_mcp, "", "Serve sandboxes to a model, as an MCP server on standard I/O",
     "The flags are the whole policy: no tool can name another image, rule, secret or sandbox.\n"
     "All that the model makes ends with this process."},
    {"ca", cli_ca, "rotate", "Make a new certificate authority for the sandboxes to come",
     "Those that exist keep the one that they trust."},
    {"pool", cli_pool, "[set N]", "List the warm pools and the host's capacity, or resize a pool",
     "'set N' keeps N virtual machines of one image and size ready. 0 removes that pool."},
    {"health", cli_health, "", "Say whether the daemon can take sandboxes, and if not, why",
     "The exit status is 0 if it is serving, 1 if it is degraded, 2 if it is draining, and 125 if\n"
     "it does not answer."},
    {"metrics", cli_metrics, "", "Print the daemon's metrics, in Prometheus's text format"},
    {"drain", cli_drain, "", "Refuse new sandboxes and empty the pools, but let what runs finish",
     "With --wait, the exit status is 124 if the time ran out, and 1 if the drain was cancelled\n"
     "or a sandbox could not be suspended."},
    {"reload", cli_reload, "",
     "Have the daemon read its configuration again, and say what changed"},
    {"df", cli_df, "", "Show where the disk space went",
     "EXCLUSIVE is what only that part holds. SHARED is held by something else too."},
    {"prune", cli_prune, "", "Free the space of what can be rebuilt, or is of no more use",
     "That is templates that nothing runs from, contents of images that have no name, and the\n"
     "suspend snapshots of sandboxes that have woken. No other snapshot is touched."},
    {"bench", cli_bench, "[SCENARIO[:VARIANT]]...", "Measure the daemon on this host",
     "All scenarios run unless some are named. A sandbox is created once a command has run in it.\n"
     "  rpc      A round trip: ping, pipelined\n"
     "  exec     A command in a sandbox: warm\n"
     "  create   One at a time: pool, restore, boot\n"
     "  burst    Many creates at once: pooled, unpooled\n"
     "  churn    Create, run and destroy without a rest: pooled, unpooled\n"
     "  fork     Copies of a sandbox: running\n"
     "  suspend  To sleep and back: suspend, resume, pause, unpause\n"
     "  density  What sandboxes cost: idle\n"
     "  egress   Requests for --url, and only with it: inspected, opaque\n"
     "It takes at most half of the free room, changes no setting, and leaves no sandbox behind.\n"
     "The exit status is 1 if there were errors or leaks."},
};

/* Otherwise the daemon's socket could become our standard output. Using one of these fails. */
static void plug_closed_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", fd ? O_RDONLY : O_WRONLY) != fd)
            exit(STATUS_FAILED);
    }
}

static int show_version(const char *text, void *to, struct error *err)
{
    printf("hutch %s\n", PACKAGE_VERSION);
    exit(0);
}

/* Reads the flags before the command's name, and the name. */
static void choose_command(struct cli *cli)
{
    const struct flag flags[] = {{0, "version", NULL, show_version, NULL, "show the version"}, {0}};
    static char help[] = "--help";
    auto_buf struct buf list = {0};
    struct command program = {
        .operands = "COMMAND [ARG]...",
        .summary = "Sandboxes for AI agents: a microVM each, in milliseconds",
    };

    buf_printf(&list, "Commands (each has its own --help):");
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        buf_printf(&list, "\n  %-11s%s", commands[i].name, commands[i].summary);
    program.details = buf_text(&list);

    cli->command = &program;
    if (cli->argc == 2 && text_equal(cli->argv[1], "help"))
        cli->argv[1] = help;
    flags_parse(cli, flags, (struct operands){1, INT_MAX, .command_at = 1});

    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (text_equal(commands[i].name, cli->argv[0])) {
            cli->command = &commands[i];
            return;
        }
    }
    flags_refuse(cli, "unknown command '%s'", cli->argv[0]);
}

int main(int argc, char **argv)
{
    struct cli cli = {.argc = argc, .argv = argv};
    int status;

    plug_closed_descriptors();
    if (argc > 1 && text_equal(argv[1], "--complete"))
        return become("hutch-complete", argv + 1);
    choose_command(&cli);
    status = cli.command->run(&cli);
    hutch_close(cli.hutch);
    if (fflush(stdout) != 0 || ferror(stdout))
        return cli_fail("cannot write to standard output: %m");
    return status;
}
