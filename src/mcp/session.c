#include "mcp/session.h"

#include "base/mem.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

/* Things. */

struct mcp_thing *mcp_things_find(const struct mcp_things *things, const char *name)
{
    list_each (thing, &things->all, struct mcp_thing, node) {
        if (text_equal(thing->name, name))
            return thing;
    }
    return NULL;
}

static struct mcp_thing *thing_new(struct mcp_things *things, const char *name)
{
    struct mcp_thing *thing = mem_new(struct mcp_thing);

    snprintf(thing->name, sizeof thing->name, "%s", name);
    list_append(&things->all, &thing->node);
    return thing;
}

static void thing_free(struct mcp_thing *thing)
{
    list_remove(&thing->node);
    free(thing);
}

/* The one with this id, or with NULL all, but never the operator's. Returns whether any went. */
static bool forget(struct mcp_things *things, const char *id)
{
    bool any = false;

    list_each (thing, &things->all, struct mcp_thing, node) {
        if (!thing->lent && !thing->claimed && (!id || text_equal(thing->id, id))) {
            thing_free(thing);
            any = true;
        }
    }
    return any;
}

int mcp_call_claim(struct mcp_call *call, struct mcp_things *things, const char *name,
                   struct error *err)
{
    if (mcp_things_find(things, name))
        return error_set(err, HUTCH_ERR_ALREADY_EXISTS,
                         "there is a %s '%s' already; delete it, or choose another name",
                         things->noun, name);
    call->claim = thing_new(things, name);
    call->claim->claimed = true;
    return 0;
}

void mcp_call_made(struct mcp_call *call, const char *id)
{
    struct mcp_thing *thing = take_ptr(call->claim);

    id_keep(thing->id, id);
    thing->claimed = false;
}

static void release_claim(struct mcp_call *call)
{
    struct mcp_thing *thing = take_ptr(call->claim);

    if (thing && thing->id[0])
        thing->claimed = false;
    else if (thing)
        thing_free(thing);
}

/* Results. */

void mcp_call_show(struct mcp_call *call, const void *data, size_t size)
{
    json_array_append_new(
        call->content, json_pack("{s:s, s:o}", "type", "text", "text", content_string(data, size)));
}

void mcp_call_say(struct mcp_call *call, const char *format, ...)
{
    auto_free char *text = NULL;
    va_list args;

    va_start(args, format);
    mem_check(vasprintf(&text, format, args) < 0 ? NULL : text);
    va_end(args);
    mcp_call_show(call, text, strlen(text));
}

void mcp_call_finish(struct mcp_call *call, bool failed)
{
    struct mcp_session *session = call->session;

    release_claim(call);
    if (!call->cancelled)
        session->on_result(session, call->request, take_ptr(call->content), failed);
    list_remove(&call->node);
    session->call_count--;
    excerpt_fini(&call->output[0]);
    excerpt_fini(&call->output[1]);
    json_decref(call->content);
    json_decref(call->request);
    free(call);
}

static void fail(struct mcp_call *call, enum hutch_code code, const char *message)
{
    mcp_call_say(call, "%s: %s", hutch_code_name(code), message);
    mcp_call_finish(call, true);
}

bool mcp_call_has_failed(struct mcp_call *call, const struct hutch_error *error)
{
    struct mcp_session *session = call->session;

    call->awaited = 0;
    if (!error)
        return false;
    release_claim(call);
    if (hutch_events(session->hutch) == 0)
        return true; /* lose_connection() is about to answer it */

    mcp_call_say(call, "%s: %s", hutch_code_name(error->code), error->message);
    if (error->code == HUTCH_ERR_SANDBOX_NOT_FOUND && forget(&session->sandboxes, call->sandbox))
        mcp_call_say(call, "The sandbox '%s' has gone, with all that was in it.",
                     call->arguments.sandbox);
    if (error->code == HUTCH_ERR_SANDBOX_FAILED && call->sandbox[0])
        mcp_call_say(call, "A sandbox that has failed can be rolled back, or deleted.");
    if (error->code == HUTCH_ERR_SNAPSHOT_NOT_FOUND)
        forget(&session->snapshots, call->snapshot);
    mcp_call_finish(call, true);
    return true;
}

/* The connection. */

static int fail_as(struct hutch *hutch, struct error *err)
{
    return error_set(err, hutch_last_error(hutch)->code, "%s", hutch_last_error(hutch)->message);
}

static int reconnect(struct mcp_session *session, struct error *err)
{
    struct hutch_connection_assume_params assume = {session->policy->tenant};
    struct hutch *hutch = hutch_new();

    if (hutch_connect(hutch, session->policy->socket) < 0 ||
        (assume.tenant && hutch_connection_assume(hutch, &assume, NULL) < 0)) {
        (void)fail_as(hutch, err);
        hutch_close(hutch);
        return -1;
    }
    session->hutch = hutch;
    return 0;
}

static void break_news(struct mcp_call *call)
{
    struct mcp_session *session = call->session;

    session->owes_news &= call->cancelled;
    fail(call, HUTCH_ERR_UNAVAILABLE,
         session->policy->lent
             ? "the connection to hutchd was lost, and with it all forks and snapshots"
             : "the connection to hutchd was lost, and with it all sandboxes and snapshots; the "
               "next call starts afresh");
}

static void lose_connection(struct mcp_session *session)
{
    hutch_close(session->hutch);
    session->hutch = NULL;
    session->owes_news |= forget(&session->sandboxes, NULL);
    session->owes_news |= forget(&session->snapshots, NULL);
    list_each (call, &session->calls, struct mcp_call, node)
        break_news(call);
}

/* Calls. */

int mcp_call_await(struct mcp_call *call, uint32_t awaited, struct error *err)
{
    call->awaited = awaited;
    return awaited ? 0 : fail_as(call->session->hutch, err);
}

static void on_main_made(void *arg, const struct hutch_error *error,
                         const struct hutch_sandbox *sandbox)
{
    if (!mcp_call_has_failed(arg, error))
        mcp_call_made(arg, sandbox->id);
}

static int make_main(struct mcp_call *call, struct error *err)
{
    struct mcp_session *session = call->session;
    struct hutch_sandbox_create_params params = session->policy->create;

    params.ephemeral = true;
    if (mcp_call_claim(call, &session->sandboxes, MCP_MAIN, err) < 0)
        return -1;
    return mcp_call_await(
        call, hutch_sandbox_create_async(session->hutch, &params, on_main_made, call), err);
}

/* Returns 1 if the name, which may be NULL, is settled; 0 if it is claimed; or -1. */
static int look_up(const struct mcp_things *things, const char *name, char id[ID_SIZE],
                   struct error *err)
{
    const struct mcp_thing *thing = mcp_things_find(things, name);

    if (!name)
        return 1;
    if (!thing)
        return error_set(err, HUTCH_ERR_NOT_FOUND, "there is no %s '%s' in this session",
                         things->noun, name);
    id_keep(id, thing->id);
    return !thing->claimed;
}

static int try_to_start(struct mcp_call *call, struct error *err)
{
    struct mcp_session *session = call->session;
    const char *sandbox = call->arguments.sandbox;
    int ready;

    if (!session->hutch && reconnect(session, err) < 0)
        return -1;
    ready = look_up(&session->snapshots, call->arguments.snapshot, call->snapshot, err);
    if (ready <= 0)
        return ready;
    if (call->tool->needs_sandbox && text_equal(sandbox, MCP_MAIN) &&
        !mcp_things_find(&session->sandboxes, MCP_MAIN))
        return make_main(call, err);
    ready = look_up(&session->sandboxes, sandbox, call->sandbox, err);
    return ready <= 0 ? ready : call->tool->start(call, err);
}

static void advance(struct mcp_call *call)
{
    struct error err;

    if (call->awaited)
        return;
    if (call->cancelled)
        mcp_call_finish(call, true);
    else if (call->session->owes_news)
        break_news(call);
    else if (try_to_start(call, &err) < 0)
        fail(call, err.code, err.message);
}

void mcp_session_call(struct mcp_session *session, const struct mcp_tool *tool, json_t *request,
                      json_t *arguments)
{
    struct mcp_call *call = mem_new(struct mcp_call);
    struct error err;

    *call =
        (struct mcp_call){session, tool, .request = json_incref(request), .content = json_array()};
    list_append(&session->calls, &call->node);
    if (++session->call_count > MCP_CALLS_MAX)
        fail(call, HUTCH_ERR_BUSY, "too many calls are under way; wait for one to end");
    else if (mcp_tool_check(tool, session->policy, arguments, &call->arguments, &err) < 0)
        fail(call, err.code, err.message);
    else
        advance(call);
}

void mcp_session_cancel(struct mcp_session *session, const json_t *request_id)
{
    list_each (call, &session->calls, struct mcp_call, node) {
        if (call->cancelled || !json_equal(json_object_get(call->request, "id"), request_id))
            continue;
        call->cancelled = true;
        if (call->awaited)
            hutch_cancel(session->hutch, call->awaited);
        else
            mcp_call_finish(call, true);
    }
}

void mcp_session_dispatch(struct mcp_session *session)
{
    if (session->hutch && hutch_dispatch(session->hutch) < 0)
        lose_connection(session);
    list_each (call, &session->calls, struct mcp_call, node)
        advance(call);
}

void mcp_session_init(struct mcp_session *session, struct hutch *hutch)
{
    session->hutch = hutch;
    session->sandboxes.noun = "sandbox";
    session->snapshots.noun = "snapshot";
    list_init(&session->sandboxes.all);
    list_init(&session->snapshots.all);
    list_init(&session->calls);
    if (session->policy->lent) {
        struct mcp_thing *thing = thing_new(&session->sandboxes, MCP_MAIN);

        id_keep(thing->id, session->policy->lent->id);
        thing->lent = true;
    }
}

void mcp_session_fini(struct mcp_session *session)
{
    list_each (call, &session->calls, struct mcp_call, node)
        call->cancelled = true;
    lose_connection(session);
    list_each (thing, &session->sandboxes.all, struct mcp_thing, node)
        thing_free(thing);
}
