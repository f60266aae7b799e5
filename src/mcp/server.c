#include "mcp/server.h"

#include "base/mem.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

#define META "io.modelcontextprotocol/"
#define INSTRUCTIONS                                                                               \
    "These tools work in Linux virtual machines that are isolated from the user's computer, and "  \
    "have none of its files. The sandbox '" MCP_MAIN "' is ready for use. Forks and snapshots "    \
    "last as long as this session."

enum fault {
    PARSE_ERROR = -32700,
    INVALID_REQUEST = -32600,
    METHOD_NOT_FOUND = -32601,
    INVALID_PARAMS = -32602,
    UNSUPPORTED_VERSION = -32022,
};

/* The newest first. From HANDSHAKE on, they open with `initialize`. */
static const char *const versions[] = {"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26",
                                       "2024-11-05"};
#define HANDSHAKE 1

static bool is_version(const char *text, size_t first)
{
    for (size_t i = first; i < ARRAY_SIZE(versions); i++) {
        if (text_equal(versions[i], text))
            return true;
    }
    return false;
}

static json_t *list_versions(void)
{
    json_t *list = json_array();

    for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
        json_array_append_new(list, json_string(versions[i]));
    return list;
}

/* Each of these gives NULL for what is not there. */

static json_t *param(const json_t *request, const char *key)
{
    return json_object_get(json_object_get(request, "params"), key);
}

static json_t *version_of(const json_t *request)
{
    return json_object_get(param(request, "_meta"), META "protocolVersion");
}

static json_t *id_of(const json_t *request)
{
    json_t *id = json_object_get(request, "id");

    return json_is_string(id) || json_is_integer(id) ? id : NULL;
}

/* Answers. */

static int append(const char *text, size_t size, void *out)
{
    buf_append(out, text, size);
    return 0;
}

static void answer(struct mcp_server *server, const json_t *request, const char *key, json_t *body)
{
    json_auto_t *message =
        mem_check(json_pack("{s:s, s:O?, s:o}", "jsonrpc", "2.0", "id", id_of(request), key, body));

    json_dump_callback(message, append, &server->out, JSON_COMPACT);
    buf_append(&server->out, "\n", 1);
}

printf_like(4) static void refuse(struct mcp_server *server, const json_t *request, enum fault code,
                                  const char *format, ...)
{
    char text[ERROR_MESSAGE_MAX];
    json_t *error;
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    error = json_pack("{s:i, s:o}", "code", code, "message", content_string(text, strlen(text)));
    if (code == UNSUPPORTED_VERSION)
        json_object_set_new(error, "data",
                            json_pack("{s:o, s:O}", "supported", list_versions(), "requested",
                                      version_of(request)));
    answer(server, request, "error", error);
}

static json_t *introduce(void)
{
    return json_pack("{s:s, s:s}", "name", "hutch", "version", PACKAGE_VERSION);
}

static void reply(struct mcp_server *server, const json_t *request, json_t *result)
{
    if (version_of(request))
        json_object_update_new(result, json_pack("{s:s, s:{s:o}}", "resultType", "complete",
                                                 "_meta", META "serverInfo", introduce()));
    answer(server, request, "result", result);
}

/* The next server that the client starts may have another policy. */
static void reply_uncached(struct mcp_server *server, const json_t *request, json_t *result)
{
    if (version_of(request))
        json_object_update_new(result,
                               json_pack("{s:i, s:s}", "ttlMs", 0, "cacheScope", "private"));
    reply(server, request, result);
}

static void on_result(struct mcp_session *session, json_t *request, json_t *content, bool failed)
{
    reply(container_of(session, struct mcp_server, session), request,
          json_pack("{s:o, s:b}", "content", content, "isError", failed));
}

/* Methods. */

static void serve_initialize(struct mcp_server *server, json_t *request)
{
    const char *asked = content_text_of(param(request, "protocolVersion"));

    reply(server, request,
          json_pack("{s:s, s:{s:{}}, s:o, s:s}", "protocolVersion",
                    is_version(asked, HANDSHAKE) ? asked : versions[HANDSHAKE], "capabilities",
                    "tools", "serverInfo", introduce(), "instructions", INSTRUCTIONS));
}

static void serve_discover(struct mcp_server *server, json_t *request)
{
    reply_uncached(server, request,
                   json_pack("{s:o, s:{s:{}}, s:s}", "supportedVersions", list_versions(),
                             "capabilities", "tools", "instructions", INSTRUCTIONS));
}

static void serve_ping(struct mcp_server *server, json_t *request)
{
    reply(server, request, json_object());
}

static void serve_list(struct mcp_server *server, json_t *request)
{
    reply_uncached(server, request,
                   json_pack("{s:o}", "tools", mcp_tools_describe(server->session.policy)));
}

static void serve_call(struct mcp_server *server, json_t *request)
{
    const char *name = content_text_of(param(request, "name"));
    const struct mcp_tool *tool = mcp_tool_find(server->session.policy, name);
    json_t *arguments = param(request, "arguments");

    if (!tool)
        refuse(server, request, INVALID_PARAMS, "there is no tool '%.64s'", name ?: "");
    else if (arguments && !json_is_object(arguments) && !json_is_null(arguments))
        refuse(server, request, INVALID_PARAMS, "'arguments' must be an object");
    else
        mcp_session_call(&server->session, tool, request, arguments);
}

static void serve(struct mcp_server *server, json_t *request, const char *method)
{
    static const struct {
        const char *name;
        void (*serve)(struct mcp_server *server, json_t *request);
    } methods[] = {
        {"initialize", serve_initialize}, {"server/discover", serve_discover}, {"ping", serve_ping},
        {"tools/list", serve_list},       {"tools/call", serve_call},
    };
    const json_t *version = version_of(request);

    if (version && !is_version(content_text_of(version), 0)) {
        refuse(server, request, json_is_string(version) ? UNSUPPORTED_VERSION : INVALID_PARAMS,
               "that version of the protocol is not supported");
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++) {
        if (text_equal(methods[i].name, method)) {
            methods[i].serve(server, request);
            return;
        }
    }
    refuse(server, request, METHOD_NOT_FOUND, "there is no method '%.64s'", method);
}

static void handle(struct mcp_server *server, json_t *message)
{
    const char *method = content_text_of(json_object_get(message, "method"));

    /* This server asks nothing, and an answer to an answer could go back and forth for ever. */
    if (!method && (json_object_get(message, "result") || json_object_get(message, "error")))
        return;
    if (json_is_array(message))
        refuse(server, message, INVALID_REQUEST, "send each message on a line, not in a batch");
    else if (!method || !text_equal(content_text_of(json_object_get(message, "jsonrpc")), "2.0"))
        refuse(server, message, INVALID_REQUEST, "this is not a request of JSON-RPC 2.0");
    else if (id_of(message))
        serve(server, message, method);
    else if (json_object_get(message, "id"))
        refuse(server, message, INVALID_REQUEST, "an id must be a string or an integer");
    else if (text_equal(method, "notifications/cancelled"))
        mcp_session_cancel(&server->session, param(message, "requestId"));
}

static void end_line(struct mcp_server *server)
{
    json_auto_t *message = NULL;
    struct error err;

    if (mcp_line_is_blank(&server->line))
        return;
    if (mcp_line_parse(&server->line, &message, &err) == 0)
        handle(server, message);
    else
        refuse(server, message, err.code == HUTCH_ERR_TOO_LARGE ? INVALID_REQUEST : PARSE_ERROR,
               "%s", err.message);
}

void mcp_server_feed(struct mcp_server *server, const void *data, size_t size)
{
    const uint8_t *at = data, *end = at + size, *newline;

    for (; (newline = memchr(at, '\n', (size_t)(end - at))); at = newline + 1) {
        mcp_line_add(&server->line, at, (size_t)(newline - at));
        end_line(server);
        mcp_line_fini(&server->line);
    }
    mcp_line_add(&server->line, at, (size_t)(end - at));
}

void mcp_server_init(struct mcp_server *server, const struct mcp_policy *policy,
                     struct hutch *hutch)
{
    *server = (struct mcp_server){.session = {policy, on_result}};
    mcp_session_init(&server->session, hutch);
}

void mcp_server_fini(struct mcp_server *server)
{
    mcp_session_fini(&server->session);
    mcp_line_fini(&server->line);
    buf_fini(&server->out);
}
