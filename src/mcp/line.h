/* Gathers the lines of MCP's stdio transport, one message each, in bounded memory. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <jansson.h>

#define MCP_LINE_MAX (8 * MiB)
#define MCP_VALUES_MAX 65536 /* each costs jansson some 100 bytes */

/* A zeroed one is empty. */
struct mcp_line {
    struct buf text;
    uint64_t size, values, depth;
    bool quoted, escaped;

    /*
     * The message with its inner objects and arrays left empty. If the whole cannot be read, this
     * still has the id, without which the client would wait for its answer for ever.
     */
    char outline[KiB];
    size_t outline_size;
};

/* The bytes must not include the newline. */
void mcp_line_add(struct mcp_line *line, const uint8_t *data, size_t size);
bool mcp_line_is_blank(const struct mcp_line *line);

/* After a failure, `*message` is the outline, or NULL. The caller releases it either way. */
int mcp_line_parse(const struct mcp_line *line, json_t **message, struct error *err);

/* Leaves it empty. */
void mcp_line_fini(struct mcp_line *line);
