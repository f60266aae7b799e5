/* The tools that save, branch and delete sandboxes. */
#include "mcp/session.h"

#include "base/text.h"

/* Claims the call's `name`, if fewer than `max` things other than the sandbox `main` are there. */
static int claim_within(struct mcp_call *call, struct mcp_things *things, uint32_t max,
                        const char *plural, struct error *err)
{
    const struct mcp_thing *first = mcp_things_find(&call->session->sandboxes, MCP_MAIN);
    uint32_t count = 0;

    list_each (thing, &things->all, struct mcp_thing, node)
        count += thing != first;
    if (count >= max)
        return error_set(err, HUTCH_ERR_QUOTA_EXCEEDED,
                         "this session may have only %u %s at a time; delete one first", max,
                         plural);
    return mcp_call_claim(call, things, call->arguments.name, err);
}

/* snapshot */

static void on_saved(void *arg, const struct hutch_error *error,
                     const struct hutch_snapshot *snapshot)
{
    struct mcp_call *call = arg;

    if (mcp_call_has_failed(call, error))
        return;
    mcp_call_made(call, snapshot->id);
    mcp_call_say(call, "Saved '%s' as the snapshot '%s'.", call->arguments.sandbox,
                 call->arguments.name);
    mcp_call_finish(call, false);
}

static int start_snapshot(struct mcp_call *call, struct error *err)
{
    struct mcp_session *session = call->session;
    struct hutch_snapshot_create_params params = {
        .sandbox = call->sandbox, .labels = session->policy->create.labels, .ephemeral = true};

    if (claim_within(call, &session->snapshots, session->policy->snapshots_max, "snapshots", err))
        return -1;
    return mcp_call_await(
        call, hutch_snapshot_create_async(session->hutch, &params, on_saved, call), err);
}

const struct mcp_tool mcp_snapshot = {
    "snapshot",
    "Saves a sandbox's files, memory and running processes, to roll back to later. The sandbox "
    "goes on running. Take one before a risky step.",
    {{"name", MCP_NAME, MCP_AT(name), "A name for the snapshot, such as 'installed'.", true},
     MCP_SANDBOX_PARAMETER},
    start_snapshot,
    .needs_sandbox = true,
};

/* rollback */

static void on_rolled_back(void *arg, const struct hutch_error *error,
                           const struct hutch_sandbox *sandbox)
{
    struct mcp_call *call = arg;

    if (mcp_call_has_failed(call, error))
        return;
    mcp_call_say(call, "Rolled '%s' back to '%s'.", call->arguments.sandbox,
                 call->arguments.snapshot);
    mcp_call_finish(call, false);
}

static int start_rollback(struct mcp_call *call, struct error *err)
{
    struct hutch_sandbox_rollback_params params = {call->sandbox, call->snapshot};

    return mcp_call_await(
        call, hutch_sandbox_rollback_async(call->session->hutch, &params, on_rolled_back, call),
        err);
}

const struct mcp_tool mcp_rollback = {
    "rollback",
    "Replaces all that is in a sandbox with a snapshot, which may be of another sandbox. The "
    "snapshot is kept.",
    {{"snapshot", MCP_NAME, MCP_AT(snapshot), "The snapshot's name.", true}, MCP_SANDBOX_PARAMETER},
    start_rollback,
    .needs_sandbox = true,
    .destructive = true,
};

/* fork */

static void on_forked(void *arg, const struct hutch_error *error,
                      const struct hutch_sandbox_fork_result *result)
{
    struct mcp_call *call = arg;

    if (mcp_call_has_failed(call, error))
        return;
    mcp_call_made(call, result->sandboxes.items[0]->id);
    mcp_call_say(call, "Forked '%s' as the sandbox '%s'.", call->arguments.sandbox,
                 call->arguments.name);
    mcp_call_finish(call, false);
}

/* With nothing else given, the copy has the rules and the grants of its parent. */
static int start_fork(struct mcp_call *call, struct error *err)
{
    struct mcp_session *session = call->session;
    struct hutch_sandbox_fork_params params = {.sandbox = call->sandbox, .ephemeral = true};

    if (text_equal(call->arguments.name, MCP_MAIN))
        return error_set(err, HUTCH_ERR_ALREADY_EXISTS, "a fork cannot be named '" MCP_MAIN "'");
    if (claim_within(call, &session->sandboxes, session->policy->forks_max, "forks", err) < 0)
        return -1;
    return mcp_call_await(call, hutch_sandbox_fork_async(session->hutch, &params, on_forked, call),
                          err);
}

const struct mcp_tool mcp_fork = {
    "fork",
    "Copies a sandbox with its files, memory and running processes, to try several things side by "
    "side. Give the copy's name as 'sandbox' to the other tools.",
    {{"name", MCP_NAME, MCP_AT(name), "A name for the copy, such as 'plan-b'.", true},
     MCP_SANDBOX_PARAMETER},
    start_fork,
    .needs_sandbox = true,
};

/* list */

static void show_names(struct mcp_call *call, const char *title, const struct mcp_things *things)
{
    auto_buf struct buf names = {0};

    list_each (thing, &things->all, struct mcp_thing, node) {
        if (thing->id[0])
            buf_printf(&names, " %s", thing->name);
    }
    mcp_call_say(call, "%s:%s", title, names.size ? buf_text(&names) : " (none)");
}

static int start_list(struct mcp_call *call, struct error *err)
{
    show_names(call, "Sandboxes", &call->session->sandboxes);
    show_names(call, "Snapshots", &call->session->snapshots);
    mcp_call_finish(call, false);
    return 0;
}

const struct mcp_tool mcp_list = {
    "list",
    "Lists the names of this session's sandboxes and snapshots.",
    .start = start_list,
    .read_only = true,
};

/* delete */

static void on_deleted(void *arg, const struct hutch_error *error, const struct hutch_empty *empty)
{
    struct mcp_call *call = arg;
    bool was_gone = error && (error->code == HUTCH_ERR_SANDBOX_NOT_FOUND ||
                              error->code == HUTCH_ERR_SNAPSHOT_NOT_FOUND);

    if (mcp_call_has_failed(call, was_gone ? NULL : error))
        return;
    call->claim->id[0] = '\0';
    mcp_call_say(call, "Deleted '%s'.", call->claim->name);
    mcp_call_finish(call, false);
}

static int start_delete(struct mcp_call *call, struct error *err)
{
    struct mcp_session *session = call->session;
    const char *sandbox = call->arguments.sandbox, *snapshot = call->arguments.snapshot;
    struct hutch_sandbox_ref sandbox_ref = {call->sandbox};
    struct hutch_snapshot_ref snapshot_ref = {call->snapshot};

    if (!sandbox == !snapshot)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "give one of 'sandbox' and 'snapshot'");
    call->claim = sandbox ? mcp_things_find(&session->sandboxes, sandbox)
                          : mcp_things_find(&session->snapshots, snapshot);
    call->claim->claimed = true;
    if (call->claim->lent)
        return error_set(err, HUTCH_ERR_PERMISSION_DENIED, "'%s' is the operator's", sandbox);
    return mcp_call_await(
        call,
        sandbox ? hutch_sandbox_destroy_async(session->hutch, &sandbox_ref, on_deleted, call)
                : hutch_snapshot_delete_async(session->hutch, &snapshot_ref, on_deleted, call),
        err);
}

const struct mcp_tool mcp_delete = {
    "delete",
    "Deletes one sandbox or one snapshot, for good. After '" MCP_MAIN "' is deleted, the next call "
    "that uses it gets a fresh one.",
    {{"sandbox", MCP_NAME, MCP_AT(sandbox), "The sandbox to delete."},
     {"snapshot", MCP_NAME, MCP_AT(snapshot), "Or the snapshot to delete."}},
    start_delete,
    .destructive = true,
};
