#include "mcp/line.h"

static void skim(struct mcp_line *line, uint8_t byte)
{
    uint64_t depth = line->depth;

    if (line->quoted) {
        line->quoted = line->escaped || byte != '"';
        line->escaped = !line->escaped && byte == '\\';
    } else if (byte == '"') {
        line->quoted = true;
    } else if (byte == '{' || byte == '[') {
        line->depth++;
        line->values++;
    } else if (byte == '}' || byte == ']') {
        line->depth -= depth > 0;
    } else if (byte == ',') {
        line->values++;
    } else if (byte == ' ' || byte == '\t' || byte == '\r') {
        return;
    }
    if (MIN(depth, line->depth) <= 1 && line->outline_size < sizeof line->outline)
        line->outline[line->outline_size++] = (char)byte;
}

void mcp_line_add(struct mcp_line *line, const uint8_t *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        skim(line, data[i]);
    line->size += size;
    if (line->size <= MCP_LINE_MAX)
        buf_append(&line->text, data, size);
}

bool mcp_line_is_blank(const struct mcp_line *line)
{
    return line->outline_size == 0;
}

static int parse_whole(const struct mcp_line *line, json_t **message, struct error *err)
{
    json_error_t fault;

    if (line->size > MCP_LINE_MAX)
        return error_set(err, HUTCH_ERR_TOO_LARGE, "a message may have at most %llu bytes",
                         MCP_LINE_MAX);
    if (line->values > MCP_VALUES_MAX)
        return error_set(err, HUTCH_ERR_TOO_LARGE, "a message may have at most %d values",
                         MCP_VALUES_MAX);
    *message = json_loadb((const char *)line->text.data, line->text.size,
                          JSON_ALLOW_NUL | JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &fault);
    if (!*message)
        return error_set(err, HUTCH_ERR_INVALID_FRAME, "bad JSON at byte %d: %s", fault.position,
                         fault.text);
    return 0;
}

int mcp_line_parse(const struct mcp_line *line, json_t **message, struct error *err)
{
    if (parse_whole(line, message, err) == 0)
        return 0;
    *message = json_loadb(line->outline, line->outline_size, JSON_ALLOW_NUL, NULL);
    return -1;
}

void mcp_line_fini(struct mcp_line *line)
{
    buf_fini(&line->text);
    *line = (struct mcp_line){0};
}
