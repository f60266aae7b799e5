#include "cli/follow.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/random.h"
#include "rpc/schema.h"
#include "rpc/value.h"

#include <inttypes.h>

#define RETRY_EVERY_US 50000

enum { SINK_STDOUT, SINK_STDERR };

static void on_ended(void *arg, const struct hutch_error *error,
                     const struct hutch_outcome *outcome)
{
    struct follow *follow = arg;

    if (outcome)
        follow->outcome = rpc_value_copy(&rpc_type_outcome, outcome);
    relay_answered(&follow->relay, error);
}

static void open_ends(struct follow *follow)
{
    if (follow->interactive)
        relay_upload(&follow->relay, STDIN_FILENO, "standard input");
    relay_download(&follow->relay, STDOUT_FILENO, "standard output");
    relay_download(&follow->relay, STDERR_FILENO, "standard error");
}

static uint32_t attach(struct follow *follow)
{
    const struct relay *relay = &follow->relay;
    struct hutch_process_attach_params params = {
        .sandbox = relay->sandbox,
        .process = relay->process,
        .stdin_stream = relay->source.stream,
        .stdout_stream = relay->sinks[SINK_STDOUT].stream,
        .stderr_stream = relay->sinks[SINK_STDERR].stream,
        .stdout_offset = relay->sinks[SINK_STDOUT].offset,
        .stderr_offset = relay->sinks[SINK_STDERR].offset,
        .service = follow->service,
        .own = relay->owns,
    };

    return hutch_process_attach_async(relay->cli->hutch, &params, on_ended, follow);
}

static int look_up(const struct relay *relay, const struct hutch_process **process)
{
    struct hutch_process_ref ref = {relay->sandbox, relay->process};

    return hutch_process_get(relay->cli->hutch, &ref, process);
}

/* Returns the process as the next daemon finds it, or NULL. */
static const struct hutch_process *await_daemon(const struct follow *follow)
{
    uint64_t deadline_us = clock_steady_us() + follow->reconnect_ms * 1000ULL;
    const struct hutch_process *process = NULL;
    struct cli *cli = follow->relay.cli;

    do {
        usleep(RETRY_EVERY_US);
        hutch_close(cli->hutch);
        cli->hutch = hutch_new();
        if (hutch_connect(cli->hutch, cli->socket) == 0 && look_up(&follow->relay, &process) == 0)
            return process;
    } while (hutch_last_error(cli->hutch)->retryable && clock_steady_us() < deadline_us);
    return NULL;
}

static uint32_t reconnect(struct relay *relay)
{
    struct follow *follow = container_of(relay, struct follow, relay);
    auto_result const struct hutch_process *process = NULL;

    cli_say("%s; waiting up to %gs to attach to process %s again", relay->err.message,
            follow->reconnect_ms / 1e3, relay->process);
    process = await_daemon(follow);
    if (!process) {
        relay_answered(relay, hutch_last_error(relay->cli->hutch));
        return 0;
    }
    if (process->nonce != follow->nonce) {
        relay_answered(relay,
                       &(struct hutch_error){HUTCH_ERR_NOT_FOUND,
                                             "it never started: that id is an earlier one's"});
        return 0;
    }
    if (relay_reopen(relay, process->stdin_open, process->stdin_size) < 0)
        return 0;
    cli_say("attached again");
    return attach(follow);
}

int follow_status(const char *program, enum hutch_ending ending, uint32_t exit_code,
                  uint64_t duration_us)
{
    if (ending == HUTCH_ENDING_TIMED_OUT) {
        cli_say("%s timed out after %gs, and was killed", program, (double)duration_us / 1e6);
        return STATUS_TIMEOUT;
    }
    if (ending == HUTCH_ENDING_OUT_OF_MEMORY)
        cli_say("%s was killed: the sandbox ran out of memory (--memory gives a new one more)",
                program);
    return (int)exit_code;
}

static void say_how_to_go_on(const struct follow *follow)
{
    const struct relay *relay = &follow->relay;

    cli_say("%s go on from here: hutch attach%s --stdout-offset %" PRIu64
            " --stderr-offset %" PRIu64 " %s %s",
            relay->detached ? "to" : "after a suspend, to", follow->interactive ? " -i" : "",
            relay->sinks[SINK_STDOUT].offset, relay->sinks[SINK_STDERR].offset, relay->sandbox,
            relay->process);
}

/* `timeout_ms` is 0 unless we know it. */
static int see_through(struct follow *follow, uint32_t call, const char *program,
                       uint64_t timeout_ms)
{
    struct relay *relay = &follow->relay;
    auto_value const struct hutch_outcome *outcome = NULL;
    int status;

    relay->reconnect = follow->reconnect_ms ? reconnect : NULL;
    status = relay_run(relay, call);
    outcome = take_ptr(follow->outcome);
    if (status || !outcome) {
        bool suspended = relay->failed && relay->err.code == HUTCH_ERR_SUSPENDED;

        if (relay->detached || (suspended && !follow->ephemeral))
            say_how_to_go_on(follow);
        return status;
    }
    if (outcome->stdout_dropped || outcome->stderr_dropped)
        cli_say("%" PRIu64 " bytes of output were lost in the sandbox",
                outcome->stdout_dropped + outcome->stderr_dropped);
    return follow_status(program, outcome->ending, outcome->exit_code,
                         timeout_ms * 1000 ?: outcome->duration_us);
}

int follow_run(struct follow *follow, struct hutch_process_run_params params)
{
    struct relay *relay = &follow->relay;

    open_ends(follow);
    random_fill(&follow->nonce, sizeof follow->nonce);
    params.nonce = follow->nonce;
    params.stdin_stream = relay->source.stream;
    params.stdout_stream = relay->sinks[SINK_STDOUT].stream;
    params.stderr_stream = relay->sinks[SINK_STDERR].stream;
    return see_through(follow,
                       hutch_process_run_async(relay->cli->hutch, &params, on_ended, follow),
                       params.argv.items[0], params.timeout_ms);
}

int follow_attach(struct follow *follow, uint64_t stdout_offset, uint64_t stderr_offset)
{
    auto_result const struct hutch_process *process = NULL;
    struct relay *relay = &follow->relay;

    if (look_up(relay, &process) < 0)
        return cli_fail_call(relay->cli);
    if (follow->interactive && process->running && !process->stdin_open)
        return cli_fail("the input of process %s is closed; 'exec -d -i' leaves one open",
                        relay->process);
    open_ends(follow);
    follow->nonce = process->nonce;
    relay->terminal = process->terminal && follow->interactive;
    relay->source.offset = process->stdin_size;
    relay->sinks[SINK_STDOUT].offset = stdout_offset;
    relay->sinks[SINK_STDERR].offset = stderr_offset;
    return see_through(follow, attach(follow), process->argv.items[0], 0);
}
