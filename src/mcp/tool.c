#include "mcp/tool.h"

#include "base/mem.h"
#include "base/text.h"
#include "mcp/content.h"

#define INTEGER_MAX ((1LL << 53) - 1) /* the last that every JSON library has exactly */

#define each_parameter(parameter, tool)                                                            \
    for (const struct mcp_parameter *parameter = (tool)->parameters; parameter->name; parameter++)

struct range {
    json_int_t min, max;
};

const struct mcp_tool *const mcp_tools[] = {
    &mcp_run,  &mcp_read, &mcp_write,  &mcp_snapshot, &mcp_rollback,
    &mcp_fork, &mcp_list, &mcp_delete, NULL,
};

static bool is_offered(const struct mcp_policy *policy, size_t index)
{
    return !(policy->withheld & 1U << index);
}

const struct mcp_tool *mcp_tool_find(const struct mcp_policy *policy, const char *name)
{
    for (size_t i = 0; mcp_tools[i]; i++) {
        if (is_offered(policy, i) && text_equal(mcp_tools[i]->name, name))
            return mcp_tools[i];
    }
    return NULL;
}

static struct range range_of(enum mcp_kind kind, const struct mcp_policy *policy)
{
    if (kind == MCP_SECONDS)
        return (struct range){1, (json_int_t)((policy->timeout_ms + 999) / 1000)};
    return (struct range){kind == MCP_LENGTH, INTEGER_MAX};
}

/* Describing. */

static json_t *schema_of(enum mcp_kind kind, const struct mcp_policy *policy)
{
    struct range range = range_of(kind, policy);

    switch (kind) {
    case MCP_SWITCH:
        return json_pack("{s:s}", "type", "boolean");
    case MCP_OFFSET:
    case MCP_LENGTH:
        return json_pack("{s:s, s:I}", "type", "integer", "minimum", range.min);
    case MCP_SECONDS:
        return json_pack("{s:s, s:I, s:I}", "type", "integer", "minimum", range.min, "maximum",
                         range.max);
    default:
        return json_pack("{s:s}", "type", "string");
    }
}

static json_t *describe_input(const struct mcp_tool *tool, const struct mcp_policy *policy)
{
    json_t *properties = json_object(), *required = json_array();

    each_parameter (parameter, tool) {
        json_t *schema = schema_of(parameter->kind, policy);

        json_object_set_new(schema, "description", json_string(parameter->description));
        json_object_set_new(properties, parameter->name, schema);
        if (parameter->required)
            json_array_append_new(required, json_string(parameter->name));
    }
    return json_pack("{s:s, s:o, s:o, s:b}", "type", "object", "properties", properties, "required",
                     required, "additionalProperties", false);
}

static void tell_list(struct buf *out, const char *opening, struct hutch_strings list)
{
    for (size_t i = 0; i < list.count; i++)
        buf_printf(out, "%s%s%s", i ? "; " : opening, list.items[i], i + 1 < list.count ? "" : ".");
}

/* A model that knows the walls wastes no turns on them. Not all clients show it `instructions`. */
static void tell_policy(struct buf *out, const struct mcp_policy *policy)
{
    buf_printf(out, " The shell is %s. Of more than %u bytes of output, the middle is left out.",
               policy->shell, policy->output_max);
    if (!policy->lent && policy->create.allow.count == 0)
        buf_printf(out, " There is no network.");
    tell_list(out, " The network is closed, but for: ", policy->create.allow);
    tell_list(out, " Always denied: ", policy->create.deny);
    tell_list(
        out,
        " These secrets (NAME or NAME:VARIABLE) are in the environment as placeholders, which "
        "work in HTTPS requests: ",
        policy->create.secrets);
}

static json_t *describe(const struct mcp_tool *tool, const struct mcp_policy *policy)
{
    bool online = tool == &mcp_run && (policy->lent || policy->create.allow.count > 0);
    auto_buf struct buf text = {0};

    buf_printf(&text, "%s", tool->description);
    if (tool == &mcp_run)
        tell_policy(&text, policy);
    return mem_check(json_pack("{s:s, s:o, s:o, s:{s:b, s:b, s:b}}", "name", tool->name,
                               "description", content_string(text.data, text.size), "inputSchema",
                               describe_input(tool, policy), "annotations", "readOnlyHint",
                               tool->read_only, "destructiveHint", tool->destructive,
                               "openWorldHint", online));
}

json_t *mcp_tools_describe(const struct mcp_policy *policy)
{
    json_t *list = json_array();

    for (size_t i = 0; mcp_tools[i]; i++) {
        if (is_offered(policy, i))
            json_array_append_new(list, describe(mcp_tools[i], policy));
    }
    return list;
}

/* Checking. */

#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

static int take_text(const json_t *value, enum mcp_kind kind, const char **to, struct error *err)
{
    *to = content_text_of(value);
    if (!*to || !**to)
        return refuse(err, "it must be a string that is not empty, and has no NUL");
    if (kind == MCP_NAME && (!text_is_name(*to) || strlen(*to) > MCP_NAME_MAX))
        return refuse(err,
                      "a name has up to %d letters, digits, '_', '.' and '-', and starts with "
                      "a letter or digit",
                      MCP_NAME_MAX);
    return 0;
}

static int take_data(const json_t *value, struct hutch_bytes *to, struct error *err)
{
    *to = (struct hutch_bytes){json_string_value(value), json_string_length(value)};
    if (!to->data)
        return refuse(err, "it must be a string");
    if (to->size > MCP_DATA_MAX)
        return refuse(err, "it may have at most %llu bytes; write a file in parts, with 'append'",
                      MCP_DATA_MAX);
    return 0;
}

/* To JSON Schema, 5.0 is an integer. */
static int take_integer(const json_t *value, struct range range, uint64_t *to, struct error *err)
{
    double number = json_number_value(value);

    if (!json_is_number(value) || number < (double)range.min || number > (double)range.max ||
        (double)(uint64_t)number != number)
        return refuse(err, "it must be a whole number from %lld to %lld", range.min, range.max);
    *to = (uint64_t)number;
    return 0;
}

static int take(const json_t *value, enum mcp_kind kind, const struct mcp_policy *policy, void *to,
                struct error *err)
{
    switch (kind) {
    case MCP_TEXT:
    case MCP_NAME:
        return take_text(value, kind, to, err);
    case MCP_DATA:
        return take_data(value, to, err);
    case MCP_SWITCH:
        *(bool *)to = json_is_true(value);
        return json_is_boolean(value) ? 0 : refuse(err, "it must be true or false");
    default:
        return take_integer(value, range_of(kind, policy), to, err);
    }
}

static int check_known(const struct mcp_tool *tool, const char *key, struct error *err)
{
    auto_buf struct buf known = {0};

    each_parameter (parameter, tool) {
        if (text_equal(parameter->name, key))
            return 0;
        buf_printf(&known, "%s%s", known.size ? ", " : "", parameter->name);
    }
    return refuse(err, "%s has no argument '%.64s'; it takes %s", tool->name, key,
                  known.size ? buf_text(&known) : "none");
}

int mcp_tool_check(const struct mcp_tool *tool, const struct mcp_policy *policy, json_t *given,
                   struct mcp_arguments *arguments, struct error *err)
{
    for (void *at = json_object_iter(given); at; at = json_object_iter_next(given, at)) {
        if (check_known(tool, json_object_iter_key(at), err) < 0)
            return -1;
    }
    each_parameter (parameter, tool) {
        const json_t *value = json_object_get(given, parameter->name);

        /* Some models give every argument, and null for those that they mean to leave out. */
        if (!value || json_is_null(value)) {
            if (parameter->required)
                return refuse(err, "%s needs the argument '%s'", tool->name, parameter->name);
        } else if (take(value, parameter->kind, policy, (char *)arguments + parameter->offset,
                        err) < 0) {
            return error_wrap(err, "%s", parameter->name);
        }
    }
    if (text_equal(arguments->path, "~") || text_starts(arguments->path ?: "", "~/"))
        return refuse(err, "only the shell expands '~'; give the whole path");
    if (tool->needs_sandbox && !arguments->sandbox)
        arguments->sandbox = MCP_MAIN;
    return 0;
}
