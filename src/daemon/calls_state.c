/* The methods that put a sandbox to sleep, wake it, save it, branch it and take it back. */
#include "daemon/routes.h"

#include "base/mem.h"
#include "daemon/server.h"
#include "rpc/encode.h"
#include "rpc/value.h"
#include "sandbox/capture.h"
#include "sandbox/ending.h"
#include "sandbox/fork.h"
#include "sandbox/lineage.h"
#include "sandbox/pause.h"
#include "sandbox/revive.h"
#include "sandbox/row.h"

/* A snapshot of this size is worth a warning where each clone of it is a copy. */
#define LARGE_COPY_BYTES (256 * MiB)

/* A call that waits for a task, or for a fork. Its client may be gone by the end. */
struct request {
    struct rpc_call *call;
    void *params;
    char *tenant, *caller;
    union {
        struct task task;
        struct fork fork;
    };
};

struct update {
    struct rpc_call *call;
    struct hutch_sandbox *result;
    struct store_waiter saved;
};

static struct request *request_new(struct rpc_call *call, const void *params,
                                   void (*on_cancel)(struct rpc_call *call))
{
    struct request *request = call->arg = mem_new(struct request);

    request->call = call;
    request->params = rpc_value_copy(call->method->params, params);
    request->tenant = mem_strdup(client_of(call)->actor.tenant);
    request->caller = mem_strdup(client_of(call)->actor.caller);
    call->on_cancel = on_cancel;
    return request;
}

static void request_finish(struct request *request, const struct error *err, const void *result)
{
    if (err)
        rpc_fail(request->call, err);
    else
        rpc_reply(request->call, result);
    rpc_value_free(request->params);
    free(request->tenant);
    free(request->caller);
    free(request);
}

static struct error cancellation(const struct rpc_call *call)
{
    struct error why;

    (void)error_set(&why, HUTCH_ERR_CANCELLED, "%s was cancelled", call->method->name);
    return why;
}

/* `warnings` has room for two. */
static struct hutch_snapshot describe_new(const struct snapshot *snapshot, const char **warnings)
{
    struct hutch_snapshot info = *snapshot->info;
    size_t count = 0;

    if (info.unfrozen)
        warnings[count++] = "the guest did not stop its processes and write out its disk in time, "
                            "so its latest writes may be in its memory alone";
    if (info.size_bytes >= LARGE_COPY_BYTES &&
        !vmm_host_clones_cheaply(&snapshot->snapshots->host->vmm))
        warnings[count++] = "the state folder has no reflinks, so each snapshot, and each sandbox "
                            "made from one, is a large copy; see 'hutch doctor'";
    info.warnings = (struct hutch_strings){count ? warnings : NULL, count};
    return info;
}

/* Tasks. */

static void on_task_done(struct task *task, const struct error *err)
{
    struct request *request = container_of(task, struct request, task);
    const char *warnings[2];
    struct hutch_snapshot made;

    if (err || task->kind != &task_snapshot) {
        request_finish(request, err, task->sandbox->info);
        return;
    }
    if (task->ephemeral && request->call->peer)
        list_append(&client_of(request->call)->ephemeral_snapshots, &task->snapshot->owner_node);
    lineage_collect(task->sandbox->host, task->snapshot->info->id);
    made = describe_new(task->snapshot, warnings);
    request_finish(request, NULL, &made);
}

/* A caller that only goes away has still asked for it. */
static void on_task_cancelled(struct rpc_call *call)
{
    struct request *request = call->arg;
    struct error why = cancellation(call);

    if (call->peer)
        task_cancel(&request->task, &why);
}

/* Submits a task, whose arguments the caller may then set. Or answers the call, and returns NULL.
 */
static struct request *submit(struct rpc_call *call, const char *sandbox_name, const void *params,
                              const struct task_kind *kind)
{
    struct sandbox *sandbox = call_find_sandbox(call, sandbox_name);
    struct request *request;
    struct error err;

    if (!sandbox)
        return NULL;
    if (tasks_check_room(sandbox, &err) < 0) {
        rpc_fail(call, &err);
        return NULL;
    }
    request = request_new(call, params, on_task_cancelled);
    request->task = (struct task){kind, on_task_done, request->caller, "requested"};
    task_submit(&request->task, sandbox);
    use_touch(sandbox);
    return request;
}

void daemon_sandbox_pause(struct rpc_call *call, const struct hutch_sleep *params)
{
    struct request *request = submit(call, params->sandbox, params, &task_pause);

    if (request)
        request->task.hold = params->hold;
}

void daemon_sandbox_suspend(struct rpc_call *call, const struct hutch_sleep *params)
{
    struct request *request = submit(call, params->sandbox, params, &task_suspend);

    if (request)
        request->task.hold = params->hold;
}

void daemon_sandbox_resume(struct rpc_call *call, const struct hutch_sandbox_resume_params *params)
{
    struct request *request = submit(call, params->sandbox, params, &task_resume);

    if (!request)
        return;
    request->task.cold = params->cold;
    request->task.wait_ms = params->wait_ms;
}

void daemon_sandbox_rollback(struct rpc_call *call,
                             const struct hutch_sandbox_rollback_params *params)
{
    struct snapshot *snapshot = call_find_snapshot(call, params->snapshot);
    struct request *request =
        snapshot ? submit(call, params->sandbox, params, &task_rollback) : NULL;

    if (!request)
        return;
    request->task.snapshot = snapshot_hold(snapshot);
    request->task.cold = params->cold;
    request->task.wait_ms = params->wait_ms;
}

void daemon_snapshot_create(struct rpc_call *call,
                            const struct hutch_snapshot_create_params *params)
{
    struct request *request = submit(call, params->sandbox, params, &task_snapshot);

    if (!request)
        return;
    params = request->params;
    request->task.purpose = HUTCH_SNAPSHOT_KIND_MANUAL;
    request->task.name = params->name;
    request->task.labels = params->labels;
    request->task.disk_only = params->disk_only;
    request->task.ephemeral = params->ephemeral;
}

/* Forks. */

static void on_forked(struct fork *fork, const struct error *err)
{
    struct request *request = container_of(fork, struct request, fork);
    auto_free const struct hutch_sandbox **items = mem_resize(NULL, fork->count, sizeof(void *));
    const char *warnings[2];
    struct hutch_snapshot snapshot;

    if (err) {
        request_finish(request, err, NULL);
        return;
    }
    for (size_t i = 0; i < fork->count; i++) {
        struct sandbox *child = fork->children[i].sandbox;

        items[i] = child->info;
        if (child->info->ephemeral && child->info->state != HUTCH_STATE_DESTROYING)
            list_append(&client_of(request->call)->ephemeral, &child->owner_node);
    }
    snapshot = describe_new(fork->snapshot, warnings);
    request_finish(request, NULL,
                   &(struct hutch_sandbox_fork_result){{items, fork->count}, &snapshot});
}

static void on_fork_cancelled(struct rpc_call *call)
{
    struct request *request = call->arg;
    struct error why = cancellation(call);

    fork_cancel(&request->fork, &why);
}

void daemon_sandbox_fork(struct rpc_call *call, const struct hutch_sandbox_fork_params *params)
{
    struct sandbox *sandbox = call_find_sandbox(call, params->sandbox);
    struct request *request;
    struct error err;

    if (!sandbox)
        return;
    request = request_new(call, params, on_fork_cancelled);
    request->fork = (struct fork){on_forked, {request->tenant, request->caller}, request->params};
    use_touch(sandbox);
    if (fork_start(&request->fork, sandbox, &err) < 0)
        request_finish(request, &err, NULL);
}

/* Updates. */

static void on_updated(struct store_waiter *waiter, const struct error *err)
{
    auto_free struct update *update = container_of(waiter, struct update, saved);
    auto_value struct hutch_sandbox *result = update->result;

    if (err)
        rpc_refuse(update->call, err->code,
                   "the change is in force, but could not be saved yet: %s", err->message);
    else
        rpc_reply(update->call, result);
}

void daemon_sandbox_update(struct rpc_call *call, const struct hutch_sandbox_update_params *params)
{
    struct sandbox *sandbox = call_find_sandbox(call, params->sandbox);
    struct update *update;
    struct error err;

    if (!sandbox)
        return;
    if (sandbox_update(sandbox, client_of(call)->actor.caller, params, &err) < 0) {
        rpc_fail(call, &err);
        return;
    }
    update = mem_new(struct update);
    *update = (struct update){call, rpc_value_copy(&rpc_type_sandbox, sandbox->info), {on_updated}};
    store_wait(sandbox->host->store, &update->saved);
}
