/* Starting and following. A `run` or an `attach` stays with a process until it can tell the
 * outcome. */
#include "agent/routes.h"

#include "agent/backlog.h"
#include "agent/process.h"
#include "base/mem.h"

#include <stdio.h>

/* `run` and `start` have these fields in common, though not a type. */
#define SPEC_FROM(params, keep)                                                                    \
    (&(struct process_spec){                                                                       \
        .id = (params)->process,                                                                   \
        .command = {(params)->argv, (params)->env, (params)->cwd, (params)->user,                  \
                    (params)->terminal},                                                           \
        .timeout_ms = (params)->timeout_ms,                                                        \
        .stdin_data = (params)->stdin_data,                                                        \
        .keep_stdin = (keep),                                                                      \
        .no_orphans = (params)->no_orphans,                                                        \
        .service = (params)->service,                                                              \
    })

struct follower {
    struct rpc_call *call;
    struct process *process;
    bool owner;    /* it is the `run` that started the process, or stands in for that */
    bool named;    /* its caller chose the id, and so can ask again if the reply is lost */
    bool survives; /* the process outlives a cancel, even the owner's */
    bool cancelled;
    struct rpc_stream pid;
    struct input_feeder feeder;
    struct journal_reader readers[PROCESS_OUTPUTS];
    struct backlog_turn turn;
    ev_async wake;
};

static void follower_free(struct follower *follower)
{
    rpc_stream_close(&follower->pid);
    input_feeder_close(&follower->feeder);
    for (int i = 0; i < PROCESS_OUTPUTS; i++)
        journal_reader_close(&follower->readers[i]);
    backlog_leave(&follower->turn);
    ev_clear_pending(EV_DEFAULT, &follower->wake);
    if (follower->process)
        process_release(follower->process);
    free(follower);
}

static void reply_outcome(struct follower *follower)
{
    const struct hutch_process *info = &follower->process->info;
    struct hutch_outcome outcome = {
        .process = info->process,
        .ending = info->ending,
        .exit_code = info->exit_code,
        .signal = info->signal,
        .duration_us = info->duration_us,
        .cpu_us = info->cpu_us,
        .peak_memory_bytes = info->peak_memory_bytes,
    };

    outcome.stdout_data = journal_reader_rest(&follower->readers[PROCESS_STDOUT]);
    outcome.stderr_data = journal_reader_rest(&follower->readers[PROCESS_STDERR]);
    outcome.stdout_dropped = follower->readers[PROCESS_STDOUT].dropped;
    outcome.stderr_dropped = follower->readers[PROCESS_STDERR].dropped;
    rpc_reply(follower->call, &outcome);
}

static void on_wake(struct ev_loop *loop, ev_async *watcher, int events)
{
    struct follower *follower = container_of(watcher, struct follower, wake);
    bool done = true;

    if (follower->cancelled) {
        if (follower->process->state != PROCESS_ENDED)
            return;
        rpc_refuse(follower->call, HUTCH_ERR_CANCELLED, "cancelled, and the process was killed");
    } else {
        for (int i = 0; i < PROCESS_OUTPUTS; i++)
            done &= journal_reader_pump(&follower->readers[i]);
        if (!done || !backlog_take_turn(&follower->turn, follower->call->peer, watcher))
            return;
        reply_outcome(follower);
    }
    if (follower->owner)
        process_retire(follower->process, follower->named && !follower->cancelled
                                              ? PROCESS_REPORTED
                                              : PROCESS_FORGOTTEN);
    follower_free(follower);
}

static void on_cancel(struct rpc_call *call)
{
    struct follower *follower = call->arg;

    /* Without a peer, the daemon has gone and not the caller, who may come back and attach. */
    if (!follower->owner || follower->survives || !call->peer) {
        for (int i = 0; i < PROCESS_OUTPUTS && !call->peer; i++)
            journal_reader_keep_place(&follower->readers[i]);
        rpc_refuse(call, HUTCH_ERR_CANCELLED, "cancelled, and the process was left alone");
        follower_free(follower);
        return;
    }
    /* The answer waits for the end, so that the caller finds nothing left and the id free. */
    follower->cancelled = true;
    process_kill(follower->process);
    ev_feed_event(EV_DEFAULT, &follower->wake, EV_CUSTOM);
}

static struct follower *follower_new(struct rpc_call *call)
{
    struct follower *follower = mem_new(struct follower);

    follower->call = call;
    ev_init(&follower->wake, on_wake);
    for (int i = 0; i < PROCESS_OUTPUTS; i++)
        follower->readers[i].wake = &follower->wake;
    return follower;
}

static int open_streams(struct follower *follower, uint32_t in, uint32_t out, uint32_t error,
                        struct error *err)
{
    struct rpc_peer *peer = follower->call->peer;

    if (input_feeder_open(&follower->feeder, peer, in, err) < 0 ||
        journal_reader_open(&follower->readers[PROCESS_STDOUT], peer, out, err) < 0)
        return -1;
    return journal_reader_open(&follower->readers[PROCESS_STDERR], peer, error, err);
}

/* A NULL `process` is a failure that `err` already describes. */
static int follow(struct follower *follower, struct process *process,
                  const uint64_t offsets[PROCESS_OUTPUTS], struct error *err)
{
    if (!process || input_feeder_attach(&follower->feeder, &process->input, err) < 0)
        return -1;
    follower->process = process;
    process_hold(process);
    for (int i = 0; i < PROCESS_OUTPUTS; i++)
        journal_reader_attach(&follower->readers[i], &process->outputs[i], offsets[i]);
    follower->call->arg = follower;
    follower->call->on_cancel = on_cancel;
    return 0;
}

static void tell_pid(struct follower *follower)
{
    char text[sizeof "4294967295"];
    int size = snprintf(text, sizeof text, "%u", follower->process->info.pid);

    rpc_stream_write(&follower->pid, 0, text, (size_t)size);
    rpc_stream_close(&follower->pid);
}

void agent_process_run(struct rpc_call *call, const struct hutch_process_run_params *params)
{
    struct process_spec *spec = SPEC_FROM(params, params->stdin_stream || params->keep_stdin);
    const uint64_t offsets[PROCESS_OUTPUTS] = {0};
    struct follower *follower = follower_new(call);
    struct error err;

    spec->nonce = params->nonce;
    spec->command.from_home = params->from_home;
    follower->owner = true;
    follower->named = params->process != NULL;
    follower->survives = params->survives;
    if ((params->pid_stream &&
         rpc_stream_open(&follower->pid, call->peer, params->pid_stream, &err) < 0) ||
        open_streams(follower, params->stdin_stream, params->stdout_stream, params->stderr_stream,
                     &err) < 0 ||
        follow(follower, process_start(spec, &err), offsets, &err) < 0) {
        rpc_fail(call, &err);
        follower_free(follower);
    } else if (params->pid_stream) {
        tell_pid(follower);
    }
}

void agent_process_attach(struct rpc_call *call, const struct hutch_process_attach_params *params)
{
    const uint64_t offsets[PROCESS_OUTPUTS] = {params->stdout_offset, params->stderr_offset};
    struct follower *follower = follower_new(call);
    struct error err;

    follower->owner = follower->named = params->own;
    if (open_streams(follower, params->stdin_stream, params->stdout_stream, params->stderr_stream,
                     &err) < 0 ||
        follow(follower, process_find(params->process, &err), offsets, &err) < 0) {
        rpc_fail(call, &err);
        follower_free(follower);
    }
}

void agent_process_start(struct rpc_call *call, const struct hutch_process_start_params *params)
{
    struct error err;
    const struct process *process = process_start(SPEC_FROM(params, params->keep_stdin), &err);

    if (process)
        rpc_reply(call, &(struct hutch_process_start_result){process->id, process->info.pid});
    else
        rpc_fail(call, &err);
}
