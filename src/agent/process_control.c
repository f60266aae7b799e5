/* The process.* methods that carry no output. */
#include "agent/routes.h"

#include "agent/process.h"
#include "agent/pty.h"
#include "base/mem.h"

struct wait {
    struct rpc_call *call;
    struct process *process;
    struct process_waiter waiter;
};

/* Returns NULL after failing the call. */
static struct process *find(struct rpc_call *call, const char *id)
{
    struct error err;
    struct process *process = process_find(id, &err);

    if (!process)
        rpc_fail(call, &err);
    return process;
}

void agent_process_get(struct rpc_call *call, const struct hutch_process_ref *params)
{
    struct process *process = find(call, params->process);

    if (process)
        rpc_reply(call, process_describe(process));
}

void agent_process_list(struct rpc_call *call, const struct hutch_process_list_params *params)
{
    auto_buf struct buf all = {0};

    processes_describe(params->pid, &all);
    rpc_reply(call, &(struct hutch_process_list_result){
                        {(const struct hutch_process **)all.data, all.size / sizeof(void *)}});
}

static void on_ended(struct process_waiter *waiter)
{
    auto_free struct wait *wait = container_of(waiter, struct wait, waiter);

    rpc_reply(wait->call, process_describe(wait->process));
}

static void on_cancel(struct rpc_call *call)
{
    auto_free struct wait *wait = call->arg;

    list_remove(&wait->waiter.node);
    rpc_refuse(call, HUTCH_ERR_CANCELLED, "the wait was cancelled");
}

static void reply_at_end(struct rpc_call *call, struct process *process)
{
    struct wait *wait;

    if (process->state == PROCESS_ENDED) {
        rpc_reply(call, process_describe(process));
        return;
    }
    wait = call->arg = mem_new(struct wait);
    *wait = (struct wait){call, process, {on_ended}};
    list_append(&process->waiters, &wait->waiter.node);
    call->on_cancel = on_cancel;
}

void agent_process_wait(struct rpc_call *call, const struct hutch_process_wait_params *params)
{
    struct process *process = find(call, params->process);

    if (process)
        reply_at_end(call, process);
}

void agent_process_kill(struct rpc_call *call, const struct hutch_process_ref *params)
{
    struct process *process = find(call, params->process);

    if (!process)
        return;
    if (process->state == PROCESS_RUNNING)
        process_kill(process);
    reply_at_end(call, process);
}

void agent_process_signal(struct rpc_call *call, const struct hutch_process_signal_params *params)
{
    struct process *process = find(call, params->process);

    if (!process)
        return;
    process_signal(process, (int)params->signal);
    rpc_reply(call, NULL);
}

void agent_process_write(struct rpc_call *call, const struct hutch_process_write_params *params)
{
    struct process *process = find(call, params->process);

    if (process)
        input_write(&process->input, call, params->data);
}

void agent_process_close_stdin(struct rpc_call *call, const struct hutch_process_ref *params)
{
    struct process *process = find(call, params->process);

    if (!process)
        return;
    input_end(&process->input);
    rpc_reply(call, NULL);
}

void agent_process_resize(struct rpc_call *call, const struct hutch_process_resize_params *params)
{
    struct process *process = find(call, params->process);
    struct error err;

    if (!process)
        return;
    if (!process->info.terminal)
        rpc_refuse(call, HUTCH_ERR_INVALID_ARGUMENT, "process '%s' has no terminal",
                   params->process);
    else if (process->state == PROCESS_RUNNING &&
             pty_resize(process->outputs[PROCESS_STDOUT].readable.fd, params->terminal, &err) < 0)
        rpc_fail(call, &err);
    else
        rpc_reply(call, NULL);
}
