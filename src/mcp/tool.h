/* A tool as one table, from which both its JSON Schema and the checks of its arguments work. */
#pragma once

#include "base/error.h"
#include "mcp/policy.h"

#include <jansson.h>

#define MCP_MAIN "main"
#define MCP_NAME_MAX 64
#define MCP_DATA_MAX MiB
#define MCP_TIMEOUT_DEFAULT_S 60

struct mcp_call;

/* Those of all tools. What is absent is zero. They point into the request. */
struct mcp_arguments {
    const char *sandbox, *snapshot; /* names that the session has to know */
    const char *name, *command, *path;
    struct hutch_bytes data;
    uint64_t timeout_s, offset, length;
    bool append, base64;
};

enum mcp_kind {
    MCP_TEXT,    /* const char * */
    MCP_NAME,    /* the same */
    MCP_DATA,    /* struct hutch_bytes */
    MCP_SWITCH,  /* bool */
    MCP_OFFSET,  /* uint64_t, from 0 */
    MCP_LENGTH,  /* from 1 */
    MCP_SECONDS, /* from 1 to what the policy allows */
};

struct mcp_parameter {
    const char *name;
    enum mcp_kind kind;
    size_t offset;
    const char *description;
    bool required;
};

#define MCP_AT(member) offsetof(struct mcp_arguments, member)
#define MCP_SANDBOX_PARAMETER                                                                      \
    {                                                                                              \
        "sandbox", MCP_NAME, MCP_AT(sandbox), "The name of a fork. By default '" MCP_MAIN "'."     \
    }

struct mcp_tool {
    const char *name, *description;
    struct mcp_parameter parameters[6]; /* ends with a zeroed one */

    /* Asks the daemon, and returns mcp_call_await(); or finishes the call; or fails. */
    int (*start)(struct mcp_call *call, struct error *err);

    bool needs_sandbox; /* `main` unless another is named, which is made if need be */
    bool read_only, destructive;
};

extern const struct mcp_tool mcp_run, mcp_read, mcp_write;
extern const struct mcp_tool mcp_snapshot, mcp_rollback, mcp_fork, mcp_list, mcp_delete;

/* Ends with NULL. */
extern const struct mcp_tool *const mcp_tools[];

/* Both keep to the tools that the policy offers. The first returns NULL for any other. */
const struct mcp_tool *mcp_tool_find(const struct mcp_policy *policy, const char *name);
json_t *mcp_tools_describe(const struct mcp_policy *policy);

/* `given` is an object, or NULL. */
int mcp_tool_check(const struct mcp_tool *tool, const struct mcp_policy *policy, json_t *given,
                   struct mcp_arguments *arguments, struct error *err);
