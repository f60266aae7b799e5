/* The tools that work inside a sandbox. */
#include "mcp/session.h"

#include "base/base64.h"
#include "base/mem.h"

/* The agent knows only the image's working folder, and not the policy's. */
static char *path_of(const struct mcp_call *call)
{
    const char *workdir = call->session->policy->workdir, *path = call->arguments.path;

    if (workdir && path && path[0] != '/')
        return mem_printf("%s/%s", workdir, path);
    return mem_strdup(path ?: workdir);
}

/* run */

static uint64_t timeout_ms_of(const struct mcp_call *call)
{
    return MIN((call->arguments.timeout_s ?: MCP_TIMEOUT_DEFAULT_S) * 1000,
               call->session->policy->timeout_ms);
}

/* Each output has half of the room, and whatever the other leaves of its half. */
static void show_output(struct mcp_call *call, const char *title, const struct excerpt *own,
                        const struct excerpt *other)
{
    auto_buf struct buf text = {0};

    if (own->size == 0)
        return;
    buf_printf(&text, "%s:\n", title);
    excerpt_show(own, other->size <= own->room / 2 ? own->room - other->size : own->room / 2,
                 &text);
    mcp_call_show(call, text.data, text.size);
}

static void on_ran(void *arg, const struct hutch_error *error, const struct hutch_outcome *outcome)
{
    struct mcp_call *call = arg;

    if (mcp_call_has_failed(call, error))
        return;
    if (outcome->ending == HUTCH_ENDING_TIMED_OUT)
        mcp_call_say(call, "Killed: its %g s ran out.", (double)timeout_ms_of(call) / 1000);
    else if (outcome->ending == HUTCH_ENDING_OUT_OF_MEMORY)
        mcp_call_say(call, "Killed: the sandbox ran out of memory.");
    else if (outcome->ending == HUTCH_ENDING_SIGNALED)
        mcp_call_say(call, "Killed by signal %u.", outcome->signal);
    else
        mcp_call_say(call, "Exit code %u.", outcome->exit_code);
    show_output(call, "stdout", &call->output[0], &call->output[1]);
    show_output(call, "stderr", &call->output[1], &call->output[0]);
    if (outcome->stdout_dropped || outcome->stderr_dropped)
        mcp_call_say(call, "Some output was lost in the sandbox.");
    mcp_call_finish(call, outcome->ending != HUTCH_ENDING_EXITED);
}

static int start_run(struct mcp_call *call, struct error *err)
{
    const struct mcp_policy *policy = call->session->policy;
    struct hutch *hutch = call->session->hutch;
    auto_free char *cwd = path_of(call);
    const char *argv[] = {policy->shell, "-c", call->arguments.command};
    struct hutch_process_run_params params = {
        .sandbox = call->sandbox,
        .argv = {argv, ARRAY_SIZE(argv)},
        .cwd = cwd,
        .user = policy->user,
        .timeout_ms = timeout_ms_of(call),
        .stdin_data = call->arguments.data,
        .stdout_stream = hutch_download_open(hutch, excerpt_add, &call->output[0]),
        .stderr_stream = hutch_download_open(hutch, excerpt_add, &call->output[1]),
    };

    call->output[0].room = call->output[1].room = policy->output_max;
    return mcp_call_await(call, hutch_process_run_async(hutch, &params, on_ran, call), err);
}

const struct mcp_tool mcp_run = {
    "run",
    "Runs a shell command in a Linux sandbox, and returns its exit code and output. Files last "
    "from call to call, but each call has a new shell. To leave a server running, end its command "
    "with '>LOG 2>&1 &'.",
    {
        {"command", MCP_TEXT, MCP_AT(command), "The command, or a whole script.", true},
        {"cwd", MCP_TEXT, MCP_AT(path), "The folder to run it in."},
        {"stdin", MCP_DATA, MCP_AT(data), "Its standard input. By default it has none."},
        {"timeout_s", MCP_SECONDS, MCP_AT(timeout_s),
         "Kill it after this many seconds. By default 60, or the maximum if that is less."},
        MCP_SANDBOX_PARAMETER,
    },
    start_run,
    .needs_sandbox = true,
    .destructive = true,
};

/* read */

static size_t length_of(const struct mcp_call *call)
{
    uint32_t room = call->session->policy->output_max;

    return MIN(call->arguments.length ?: room, call->arguments.base64 ? room / 4 * 3 : room);
}

static void on_read(void *arg, const struct hutch_error *error,
                    const struct hutch_file_read_result *result)
{
    struct mcp_call *call = arg;
    auto_buf struct buf text = {0};
    struct hutch_bytes part;
    uint64_t end;

    if (mcp_call_has_failed(call, error))
        return;
    part = (struct hutch_bytes){result->data.data, MIN(result->data.size, length_of(call))};
    if (part.size < result->data.size && !call->arguments.base64)
        part.size = content_whole(part.data, part.size) ?: part.size;
    end = call->arguments.offset + part.size;

    buf_printf(&text, "Read %zu bytes", part.size);
    if (part.size < result->data.size)
        buf_printf(&text, " of %ju. There is more from offset %ju.", result->file->size, end);
    else
        buf_printf(&text, ", to the end of the file.");
    if (!call->arguments.base64 && !content_is_text(part.data, part.size))
        buf_printf(&text, " Some are not text, and are shown as '?'; base64 has them exactly.");
    mcp_call_show(call, text.data, text.size);

    if (part.size > 0 && call->arguments.base64) {
        buf_consume(&text, text.size);
        base64_encode(&text, part.data, part.size);
        part = (struct hutch_bytes){text.data, text.size};
    }
    if (part.size > 0)
        mcp_call_show(call, part.data, part.size);
    mcp_call_finish(call, false);
}

/* One byte more tells whether there is more, even of a file whose size is wrong, as in /proc. */
static int start_read(struct mcp_call *call, struct error *err)
{
    auto_free char *path = path_of(call);
    struct hutch_file_read_params params = {
        .sandbox = call->sandbox,
        .path = path,
        .user = call->session->policy->user,
        .offset = call->arguments.offset,
        .length = length_of(call) + 1,
    };

    return mcp_call_await(call, hutch_file_read_async(call->session->hutch, &params, on_read, call),
                          err);
}

const struct mcp_tool mcp_read = {
    "read",
    "Reads a file in the sandbox. Of a long one it returns a part, and the offset of the next.",
    {
        {"path", MCP_TEXT, MCP_AT(path), "The file.", true},
        {"offset", MCP_OFFSET, MCP_AT(offset), "The first byte to read. By default 0."},
        {"length", MCP_LENGTH, MCP_AT(length), "The most bytes to read."},
        {"base64", MCP_SWITCH, MCP_AT(base64), "Return base64, for a file that is not text."},
        MCP_SANDBOX_PARAMETER,
    },
    start_read,
    .needs_sandbox = true,
    .read_only = true,
};

/* write */

static void on_written(void *arg, const struct hutch_error *error, const struct hutch_file *file)
{
    if (mcp_call_has_failed(arg, error))
        return;
    mcp_call_say(arg, "The file now has %ju bytes.", file->size);
    mcp_call_finish(arg, false);
}

static int start_write(struct mcp_call *call, struct error *err)
{
    auto_free char *path = path_of(call);
    auto_buf struct buf decoded = {0};
    struct hutch_file_write_params params = {
        .sandbox = call->sandbox,
        .path = path,
        .user = call->session->policy->user,
        .data = call->arguments.data,
        .append = call->arguments.append,
    };

    if (call->arguments.base64) {
        if (base64_decode(&decoded, params.data.data, params.data.size, err) < 0)
            return -1;
        params.data = (struct hutch_bytes){decoded.data, decoded.size};
    }
    return mcp_call_await(
        call, hutch_file_write_async(call->session->hutch, &params, on_written, call), err);
}

const struct mcp_tool mcp_write = {
    "write",
    "Writes a file in the sandbox, in place of any that is there, and makes missing folders.",
    {
        {"path", MCP_TEXT, MCP_AT(path), "The file.", true},
        {"content", MCP_DATA, MCP_AT(data), "What to write, up to 1 MiB.", true},
        {"append", MCP_SWITCH, MCP_AT(append), "Add to the end of the file instead."},
        {"base64", MCP_SWITCH, MCP_AT(base64), "The content is base64, to be decoded."},
        MCP_SANDBOX_PARAMETER,
    },
    start_write,
    .needs_sandbox = true,
    .destructive = true,
};
