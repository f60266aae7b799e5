#include "daemon/audit.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/encode.h"

#include <ctype.h>
#include <signal.h>
#include <sys/stat.h>

#define emit(audit, kind, ...)                                                                     \
    events_emit((audit)->events, kind, ((struct actor){(audit)->tenant, (audit)->caller}),         \
                (audit)->sandbox, __VA_ARGS__)

struct audit {
    const struct script *script;
    struct events *events;
    char *tenant, *caller, *sandbox;
    uint64_t began_us;
    uint64_t start;    /* the first event of a command or a connection */
    char *path, *user; /* of a call about files */
    const char *action;
    char *to;
    int mode; /* -1 if none was given */
    uint64_t bytes;
    uint32_t port;
};

struct script {
    const struct rpc_method *method;
    void (*begin)(struct audit *audit, const void *params);
    void (*end)(struct audit *audit, struct audit_end end); /* may be NULL */
};

static const char *outcome_of(struct audit_end end)
{
    if (!end.err)
        return "ok";
    if (end.abandoned)
        return "abandoned";
    return end.err->code == HUTCH_ERR_CANCELLED ? "cancelled" : "failed";
}

static const char *error_of(struct audit_end end)
{
    return end.err && !end.abandoned ? end.err->message : NULL;
}

static uint64_t elapsed_ms(const struct audit *audit)
{
    return (clock_steady_us() - audit->began_us) / 1000;
}

/* Commands. */

static bool is_plain(const char *word)
{
    for (const char *at = word; *at; at++) {
        if (!isalnum((unsigned char)*at) && !strchr("%+,-./:=@_", *at))
            return false;
    }
    return word[0];
}

/* As a shell would take it, so that it splits back into the same words. */
static const char *quote_argv(struct buf *line, struct hutch_strings argv)
{
    for (size_t i = 0; i < argv.count && line->size <= EVENT_TEXT_MAX; i++) {
        const char *word = argv.items[i];
        size_t quotes = !is_plain(word);

        buf_append(line, " ", i > 0);
        buf_append(line, "'", quotes);
        for (size_t size; word[size = strcspn(word, "'")]; word += size + 1) {
            buf_append(line, word, size);
            buf_printf(line, "'\"'\"'");
            if (line->size > EVENT_TEXT_MAX)
                return buf_text(line);
        }
        buf_append(line, word, strnlen(word, EVENT_TEXT_MAX + 1));
        buf_append(line, "'", quotes);
    }
    return buf_text(line);
}

static void begin_run(struct audit *audit, const void *params)
{
    const struct hutch_process_run_params *run = params;
    auto_buf struct buf line = {0};

    audit->start = emit(audit, "exec.started", "argv", quote_argv(&line, run->argv), "user",
                        run->user, "cwd", run->cwd, "process", run->process);
}

static void begin_start(struct audit *audit, const void *params)
{
    const struct hutch_process_start_params *start = params;

    begin_run(audit, &(struct hutch_process_run_params){.argv = start->argv,
                                                        .user = start->user,
                                                        .cwd = start->cwd,
                                                        .process = start->process});
}

static void begin_attach(struct audit *audit, const void *params)
{
    const struct hutch_process_attach_params *attach = params;

    audit->start = emit(audit, "exec.attached", "process", attach->process);
}

static void begin_signal(struct audit *audit, const void *params)
{
    const struct hutch_process_signal_params *signal = params;

    emit(audit, "exec.signaled", "process", signal->process, "signal", log_number(signal->signal));
}

static void begin_kill(struct audit *audit, const void *params)
{
    const struct hutch_process_ref *ref = params;

    begin_signal(audit, &(struct hutch_process_signal_params){ref->sandbox, ref->process, SIGKILL});
}

static void end_run(struct audit *audit, struct audit_end end)
{
    const struct hutch_outcome *outcome = end.result;

    emit(audit, "exec.ended", "start", log_number(audit->start), "outcome",
         outcome ? rpc_enum_name(&rpc_enum_ending, outcome->ending) : outcome_of(end), "status",
         outcome ? log_number(outcome->exit_code) : NULL, "ms", log_number(elapsed_ms(audit)),
         "process", outcome ? outcome->process : NULL, "error", error_of(end));
}

static void end_start(struct audit *audit, struct audit_end end)
{
    const struct hutch_process_start_result *started = end.result;

    if (started)
        emit(audit, "exec.detached", "start", log_number(audit->start), "process",
             started->process);
    else
        end_run(audit, end);
}

/* Files. */

static void begin_file(struct audit *audit, const char *action, const char *path, const char *user)
{
    audit->action = action;
    audit->path = mem_strdup(path);
    audit->user = mem_strdup(user);
    audit->mode = -1;
}

static void begin_read(struct audit *audit, const void *params)
{
    const struct hutch_file_read_params *read = params;

    begin_file(audit, NULL, read->path, read->user);
}

static void begin_write(struct audit *audit, const void *params)
{
    const struct hutch_file_write_params *write = params;

    begin_file(audit, write->append ? "append" : NULL, write->path, write->user);
    audit->bytes = write->data.size;
}

static void begin_download(struct audit *audit, const void *params)
{
    const struct hutch_file_download_params *download = params;

    begin_file(audit, "tar", download->path, download->user);
}

static void begin_upload(struct audit *audit, const void *params)
{
    const struct hutch_file_upload_params *upload = params;

    begin_file(audit, "tar", upload->path, upload->user);
}

static void begin_mkdir(struct audit *audit, const void *params)
{
    const struct hutch_file_mkdir_params *mkdir = params;

    begin_file(audit, "mkdir", mkdir->path, mkdir->user);
    if (mkdir->mode)
        audit->mode = (int)(mkdir->mode & ALLPERMS);
}

static void begin_rename(struct audit *audit, const void *params)
{
    const struct hutch_file_rename_params *rename = params;

    begin_file(audit, "rename", rename->path, rename->user);
    audit->to = mem_strdup(rename->to);
}

static void begin_remove(struct audit *audit, const void *params)
{
    const struct hutch_file_remove_params *remove = params;

    begin_file(audit, remove->recursive ? "remove_tree" : "remove", remove->path, remove->user);
}

static void begin_chmod(struct audit *audit, const void *params)
{
    const struct hutch_file_chmod_params *chmod = params;

    begin_file(audit, "chmod", chmod->path, chmod->user);
    audit->mode = (int)chmod->mode;
}

static void end_change(struct audit *audit, struct audit_end end)
{
    auto_free char *mode = audit->mode < 0 ? NULL : mem_printf("%04o", (unsigned)audit->mode);

    emit(audit, "file.changed", "action", audit->action, "path", audit->path, "to", audit->to,
         "mode", mode, "user", audit->user, "outcome", outcome_of(end), "error", error_of(end));
}

static void end_transfer(struct audit *audit, const char *direction, struct audit_end end)
{
    emit(audit, "file.transfer", "direction", direction, "as", audit->action, "path", audit->path,
         "user", audit->user, "bytes", log_number(audit->bytes + end.streamed), "outcome",
         outcome_of(end), "ms", log_number(elapsed_ms(audit)), "error", error_of(end));
}

static void end_read(struct audit *audit, struct audit_end end)
{
    const struct hutch_file_read_result *read = end.result;

    audit->bytes = read ? read->data.size : 0;
    end_transfer(audit, "out", end);
}

static void end_download(struct audit *audit, struct audit_end end)
{
    end_transfer(audit, "out", end);
}

static void end_write(struct audit *audit, struct audit_end end)
{
    end_transfer(audit, "in", end);
}

/* Ports. */

static void begin_connect(struct audit *audit, const void *params)
{
    const struct hutch_port_connect_params *connect = params;

    audit->port = connect->port;
    audit->start =
        emit(audit, "port.opened", "port", log_number(audit->port), "address", connect->address);
}

static void end_connect(struct audit *audit, struct audit_end end)
{
    emit(audit, "port.closed", "start", log_number(audit->start), "port", log_number(audit->port),
         "bytes_in", log_number(end.uploaded), "bytes_out", log_number(end.streamed - end.uploaded),
         "outcome", outcome_of(end), "ms", log_number(elapsed_ms(audit)), "error", error_of(end));
}

static const struct script scripts[] = {
    {&rpc_method_port_connect, begin_connect, end_connect},
    {&rpc_method_process_run, begin_run, end_run},
    {&rpc_method_process_start, begin_start, end_start},
    {&rpc_method_process_attach, begin_attach, end_run},
    {&rpc_method_process_signal, begin_signal},
    {&rpc_method_process_kill, begin_kill},
    {&rpc_method_file_read, begin_read, end_read},
    {&rpc_method_file_write, begin_write, end_write},
    {&rpc_method_file_download, begin_download, end_download},
    {&rpc_method_file_upload, begin_upload, end_write},
    {&rpc_method_file_mkdir, begin_mkdir, end_change},
    {&rpc_method_file_rename, begin_rename, end_change},
    {&rpc_method_file_remove, begin_remove, end_change},
    {&rpc_method_file_chmod, begin_chmod, end_change},
};

struct audit *audit_begin(struct events *events, struct actor actor, const char *sandbox,
                          const struct rpc_method *method, const void *params)
{
    for (const struct script *script = scripts; script < scripts + ARRAY_SIZE(scripts); script++) {
        struct audit *audit;

        if (script->method != method)
            continue;
        audit = mem_new(struct audit);
        *audit = (struct audit){
            .script = script,
            .events = events,
            .tenant = mem_strdup(actor.tenant),
            .caller = mem_strdup(actor.caller),
            .sandbox = mem_strdup(sandbox),
            .began_us = clock_steady_us(),
        };
        script->begin(audit, params);
        return audit;
    }
    return NULL;
}

void audit_end(struct audit *audit, struct audit_end end)
{
    if (!audit)
        return;
    if (audit->script->end)
        audit->script->end(audit, end);
    free(audit->tenant);
    free(audit->caller);
    free(audit->sandbox);
    free(audit->path);
    free(audit->user);
    free(audit->to);
    free(audit);
}
