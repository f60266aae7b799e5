/* `hutch health`, `metrics`, `drain` and `reload`. */
#include "base/clock.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "rpc/encode.h"

#include <stdio.h>

#define STATUS_DEGRADED 1
#define STATUS_DRAINING 2
#define STATUS_NOT_DRAINED 1
#define POLL_EVERY_US 100000

static void print_drain(const struct hutch_drain *drain)
{
    if (!drain->draining || drain->drained)
        puts(drain->drained ? "drained" : "not draining");
    else
        printf("draining, with %u sandbox%s left\n", drain->remaining,
               drain->remaining == 1 ? "" : "es");
    fflush(stdout);
}

int cli_health(struct cli *cli)
{
    auto_result const struct hutch_daemon_health_result *health = NULL;
    bool json = false;
    const struct flag flags[] = {JSON_FLAG(&json), {0}};

    flags_parse(cli, flags, (struct operands){0});
    if (cli_connect(cli) != 0)
        return STATUS_FAILED;
    if (hutch_daemon_health(cli->hutch, NULL, &health) < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(json_from_schema(&rpc_type_daemon_health_result, health));
    else if (health->drain)
        print_drain(health->drain);
    else
        puts(rpc_enum_name(&rpc_enum_health, health->status));
    for (size_t i = 0; !json && i < health->problems.count; i++) {
        const struct hutch_health_problem *problem = health->problems.items[i];

        printf("  %s: %s\n", rpc_enum_name(&rpc_enum_trouble, problem->reason), problem->message);
    }
    if (health->status == HUTCH_HEALTH_SERVING)
        return 0;
    return health->status == HUTCH_HEALTH_DRAINING ? STATUS_DRAINING : STATUS_DEGRADED;
}

int cli_metrics(struct cli *cli)
{
    auto_result const struct hutch_daemon_metrics_result *metrics = NULL;
    const struct flag flags[] = {{0}};

    flags_parse(cli, flags, (struct operands){0});
    if (cli_connect(cli) != 0)
        return STATUS_FAILED;
    if (hutch_daemon_metrics(cli->hutch, NULL, &metrics) < 0)
        return cli_fail_call(cli);
    fputs(metrics->text, stdout);
    return 0;
}

/* It only looks, so that it cannot undo another operator's cancellation. */
static int await_drain(struct cli *cli, struct hutch_drain *drain, uint64_t timeout_ms, bool quiet)
{
    uint64_t began_us = clock_steady_us();

    while (!drain->drained) {
        auto_result const struct hutch_daemon_health_result *health = NULL;
        uint32_t remaining = drain->remaining;

        if (!drain->draining) {
            cli_say("the drain was cancelled");
            return STATUS_NOT_DRAINED;
        }
        if (drain->suspends_failed && !drain->suspending) {
            cli_say("%u could not be suspended; the daemon's log says why", drain->suspends_failed);
            return STATUS_NOT_DRAINED;
        }
        if (timeout_ms && (clock_steady_us() - began_us) / 1000 >= timeout_ms) {
            cli_say("the time has run out; the daemon is still draining");
            return STATUS_TIMEOUT;
        }
        usleep(POLL_EVERY_US);
        if (hutch_daemon_health(cli->hutch, NULL, &health) < 0)
            return cli_fail_call(cli);
        *drain = health->drain ? *health->drain : (struct hutch_drain){.remaining = remaining};
        if (!quiet && (drain->drained || (drain->remaining && drain->remaining != remaining)))
            print_drain(drain);
    }
    return 0;
}

int cli_drain(struct cli *cli)
{
    auto_result const struct hutch_drain *reply = NULL;
    struct hutch_daemon_drain_params params = {0};
    bool json = false, wait = false;
    uint64_t timeout_ms = 0;
    const struct flag flags[] = {
        {0, "suspend", NULL, flag_switch, &params.suspend, "suspend all that are not ephemeral"},
        {0, "wait", NULL, flag_switch, &wait, "wait until no virtual machine is left"},
        {0, "timeout", "DURATION", flag_ms, &timeout_ms, "wait, but no longer than this"},
        {0, "cancel", NULL, flag_switch, &params.cancel, "take sandboxes again"},
        JSON_FLAG(&json),
        {0},
    };
    struct hutch_drain drain;
    int status = 0;

    flags_parse(cli, flags, (struct operands){0});
    wait |= timeout_ms > 0;
    if (params.cancel && (wait || params.suspend))
        flags_refuse(cli, "--cancel does not go with --suspend, --wait or --timeout");
    if (cli_connect(cli) != 0)
        return STATUS_FAILED;
    if (hutch_daemon_drain(cli->hutch, &params, &reply) < 0)
        return cli_fail_call(cli);
    drain = *reply;
    if (!json)
        print_drain(&drain);
    if (wait)
        status = await_drain(cli, &drain, timeout_ms, json);
    if (json)
        json_print(json_from_schema(&rpc_type_drain, &drain));
    return status;
}

static void print_names(const char *heading, struct hutch_strings names)
{
    for (size_t i = 0; i < names.count; i++)
        printf("%s%s%s", i ? ", " : heading, names.items[i], i + 1 == names.count ? "\n" : "");
}

int cli_reload(struct cli *cli)
{
    auto_result const struct hutch_daemon_reload_result *result = NULL;
    bool json = false;
    const struct flag flags[] = {JSON_FLAG(&json), {0}};

    flags_parse(cli, flags, (struct operands){0});
    if (cli_connect(cli) != 0)
        return STATUS_FAILED;
    if (hutch_daemon_reload(cli->hutch, NULL, &result) < 0)
        return cli_fail_call(cli);
    if (json) {
        json_print(json_from_schema(&rpc_type_daemon_reload_result, result));
        return 0;
    }
    print_names("Changed: ", result->changed);
    print_names("Needs a restart: ", result->restart_needed);
    if (result->changed.count + result->restart_needed.count == 0)
        puts("Nothing has changed.");
    return 0;
}
