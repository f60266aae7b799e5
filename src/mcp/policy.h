/* What the operator decides. No argument of any tool reaches these. */
#pragma once

#include <hutch/types.h>

#define MCP_OUTPUT_LEAST 64
#define MCP_OUTPUT_MOST 524288

struct mcp_policy {
    const char *socket, *tenant; /* each may be NULL */

    /* Where `main` comes from: the operator's own sandbox, or else a create. */
    const struct hutch_sandbox *lent;
    struct hutch_sandbox_create_params create;

    const char *shell;
    const char *user, *workdir; /* each may be NULL */
    uint64_t timeout_ms;
    uint32_t output_max, forks_max, snapshots_max;
    unsigned withheld; /* a bit for each of mcp_tools[] */
};
