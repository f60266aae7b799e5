/*
 * What one model has: a connection to the daemon, the things that it has made, and its calls.
 *
 * The model knows its things only by names of its own. The daemon is given only the ids that stand
 * beside those names here, so nothing else that the tenant owns is within reach. Every thing is
 * ephemeral, so however this process ends, the daemon clears up.
 *
 * A call that makes or deletes a thing claims it until the daemon has answered. Other calls that
 * name the thing wait for that, and it counts towards its limit all the while.
 */
#pragma once

#include "base/list.h"
#include "base/random.h"
#include "mcp/content.h"
#include "mcp/tool.h"

#include <hutch/hutch.h>

#define MCP_CALLS_MAX 32

struct mcp_things {
    const char *noun;
    struct list all;
};

struct mcp_thing {
    char name[MCP_NAME_MAX + 1];
    char id[ID_SIZE]; /* empty until it has been made */
    bool claimed, lent;
    struct list node;
};

struct mcp_session {
    const struct mcp_policy *policy;

    /* Runs once for each call that is not cancelled. It takes over `content`. */
    void (*on_result)(struct mcp_session *session, json_t *request, json_t *content, bool failed);

    struct hutch *hutch; /* NULL from the loss of a connection until the next call */
    bool owes_news;      /* things were lost with it, and the model has not been told */
    struct mcp_things sandboxes, snapshots;
    struct list calls;
    size_t call_count;
};

struct mcp_call {
    struct mcp_session *session;
    const struct mcp_tool *tool;
    struct mcp_arguments arguments;
    char sandbox[ID_SIZE], snapshot[ID_SIZE]; /* of the things that those name */
    struct excerpt output[2];

    json_t *request, *content;
    uint32_t awaited; /* the daemon's call; 0 while this one waits its turn */
    struct mcp_thing *claim;
    bool cancelled;
    struct list node;
};

/* Set `policy` and `on_result` first. It takes over `hutch`, which acts for the policy's tenant. */
void mcp_session_init(struct mcp_session *session, struct hutch *hutch);
void mcp_session_fini(struct mcp_session *session);

/* The result may come before this returns. `request` is kept until then. */
void mcp_session_call(struct mcp_session *session, const struct mcp_tool *tool, json_t *request,
                      json_t *arguments);
void mcp_session_cancel(struct mcp_session *session, const json_t *request_id);

/* In place of hutch_dispatch(). */
void mcp_session_dispatch(struct mcp_session *session);

/* For tools. */

struct mcp_thing *mcp_things_find(const struct mcp_things *things, const char *name);

/* Adds a thing, which the call has claimed. It goes again, unless mcp_call_made() gives it an id.
 */
int mcp_call_claim(struct mcp_call *call, struct mcp_things *things, const char *name,
                   struct error *err);
void mcp_call_made(struct mcp_call *call, const char *id);

/* Takes what an asynchronous call of libhutch returned. */
int mcp_call_await(struct mcp_call *call, uint32_t awaited, struct error *err);

/* A callback starts with this. If it returns true, the call is no longer the tool's. */
bool mcp_call_has_failed(struct mcp_call *call, const struct hutch_error *error);

/* Each adds a block of text to the result. */
void mcp_call_show(struct mcp_call *call, const void *data, size_t size);
void mcp_call_say(struct mcp_call *call, const char *format, ...) printf_like(2);

/* Sends the result, and frees the call. */
void mcp_call_finish(struct mcp_call *call, bool failed);
