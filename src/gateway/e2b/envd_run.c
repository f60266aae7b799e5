/* The routes that stream a command's output. It runs on when its client goes. */
#include "gateway/e2b/routes.h"

#include "base/base64.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "gateway/e2b/process.h"

#include <ctype.h>

#define KEEPALIVE "{\"event\":{\"keepalive\":{}}}"

struct run {
    struct selection selection;
    bool has_terminal;
    struct buf outputs[2]; /* gathered while the client is behind: a frame for each byte is dear */
};

static void send_start(struct errand *errand, uint32_t pid)
{
    struct run *run = errand->state;

    run->selection.pid = pid;
    errand_keep_alive(errand, KEEPALIVE);
    errand_send(errand, json_pack("{s:{s:{s:I}}}", "event", "start", "pid", (json_int_t)pid));
}

/* A guest can send anything, in any order. */
static bool check_started(struct errand *errand)
{
    const struct run *run = errand->state;

    return run->selection.pid ||
           errand_refuse(errand, FAULT_INTERNAL, "the guest did not say which process it started");
}

static void send_outputs(struct errand *errand)
{
    struct run *run = errand->state;
    const char *names[] = {run->has_terminal ? "pty" : "stdout", "stderr"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        auto_buf struct buf text = {0};

        if (run->outputs[i].size == 0)
            continue;
        buf_printf(&text, "{\"event\":{\"data\":{\"%s\":\"", names[i]);
        base64_encode(&text, run->outputs[i].data, run->outputs[i].size);
        buf_printf(&text, "\"}}}");
        buf_fini(&run->outputs[i]);
        errand_send_text(errand, text.data, text.size);
    }
}

static void take_output(struct errand *errand, size_t which, const void *data, size_t size)
{
    struct run *run = errand->state;

    if (errand_is_over(errand) || !check_started(errand))
        return;
    buf_append(&run->outputs[which], data, size);
    if (!errand->exchange->congested)
        send_outputs(errand);
}

static void on_stdout(void *arg, uint64_t offset, const void *data, size_t size)
{
    take_output(arg, 0, data, size);
}

static void on_stderr(void *arg, uint64_t offset, const void *data, size_t size)
{
    take_output(arg, 1, data, size);
}

static void on_pid(void *arg, uint64_t offset, const void *data, size_t size)
{
    const struct run *run = ((struct errand *)arg)->state;
    auto_free char *text = mem_check(strndup(data, size));
    uint64_t pid;

    if (!run->selection.pid && units_count(text, 1, UINT32_MAX, &pid, &(struct error){0}) == 0)
        send_start(arg, (uint32_t)pid);
}

/* In the words of Go, in which envd is written. */
static json_t *describe_end(const struct hutch_outcome *outcome)
{
    bool has_exited = outcome->ending == HUTCH_ENDING_EXITED;
    auto_free char *status = has_exited ? mem_printf("exit status %u", outcome->exit_code)
                                        : mem_printf("signal: %s", strsignal((int)outcome->signal));

    for (char *at = status; *at; at++)
        *at = (char)tolower((uint8_t)*at);
    return json_pack("{s:i, s:b, s:s, s:s*}", "exitCode", has_exited ? (int)outcome->exit_code : -1,
                     "exited", has_exited, "status", status, "error",
                     outcome->exit_code ? status : NULL);
}

static void on_ended(void *arg, const struct hutch_error *error,
                     const struct hutch_outcome *outcome)
{
    struct errand *errand = arg;

    /* The user or the folder is missing. To an SDK, `not_found` would be about the command. */
    if (error && error->code == HUTCH_ERR_NOT_FOUND && errand->route->start == envd_start)
        errand_refuse(errand, FAULT_INVALID, "%s", error->message);
    send_outputs(errand);
    if (errand_has_failed(errand, error) || !check_started(errand))
        return;
    if (outcome->ending == HUTCH_ENDING_TIMED_OUT) {
        errand_refuse(errand, FAULT_TIMEOUT, "the command's time ran out");
        return;
    }
    errand_send(errand, json_pack("{s:{s:o}}", "event", "end", describe_end(outcome)));
    errand_end_stream(errand);
}

static void open_outputs(struct errand *errand, uint32_t *out, uint32_t *err)
{
    errand->on_room = send_outputs;
    *out = errand->downloads[0] = hutch_download_open(errand->hutch, on_stdout, errand);
    *err = errand->downloads[1] = hutch_download_open(errand->hutch, on_stderr, errand);
}

static bool read_command(struct errand *errand, json_t *config,
                         struct hutch_process_run_params *params)
{
    struct hutch_strings args = {0};
    const char *program, **argv;

    if (!fields_read(errand, config, {"cmd", FIELD_TEXT, &program, true},
                     {"args", FIELD_STRINGS, &args}, {"envs", FIELD_PAIRS, &params->env},
                     {"cwd", FIELD_TEXT, &params->cwd}))
        return false;
    argv = errand_keep(errand, mem_resize(NULL, args.count + 1, sizeof *argv));
    argv[0] = program;
    for (size_t i = 0; i < args.count; i++)
        argv[i + 1] = args.items[i];
    params->argv = (struct hutch_strings){argv, args.count + 1};
    return true;
}

void envd_start(struct errand *errand)
{
    const char *timeout = errand_header(errand, "Connect-Timeout-Ms");
    struct run *run = errand_new_state(errand, struct run);
    struct hutch_process_run_params params = {errand->sandbox, .user = errand->user,
                                              .keep_stdin = true, .survives = true,
                                              .from_home = true};
    json_t *config, *pty = NULL;
    struct hutch_terminal terminal;
    struct error err;

    if (!fields_read(errand, errand->body, {"process", FIELD_OBJECT, &config, true},
                     {"pty", FIELD_OBJECT, &pty}, {"stdin", FIELD_SWITCH, &params.keep_stdin},
                     {"tag", FIELD_ONLY_EMPTY}) ||
        !read_command(errand, config, &params) ||
        (pty && !process_read_terminal(errand, pty, &terminal)))
        return;
    if (timeout && units_count(timeout, 0, UINT64_MAX, &params.timeout_ms, &err) < 0) {
        errand_refuse(errand, FAULT_INVALID, "Connect-Timeout-Ms: %s", err.message);
        return;
    }
    run->has_terminal = pty;
    params.terminal = pty ? &terminal : NULL;
    params.pid_stream = hutch_download_open(errand->hutch, on_pid, errand);
    open_outputs(errand, &params.stdout_stream, &params.stderr_stream);
    errand_await(errand, hutch_process_run_async(errand->hutch, &params, on_ended, errand));
}

/* As in envd, what it wrote before now is not repeated. */
static void attach(struct errand *errand, const struct hutch_process *process)
{
    struct run *run = errand->state;
    struct hutch_process_attach_params params = {
        errand->sandbox,
        .process = process->process,
        .stdout_offset = process->stdout_size,
        .stderr_offset = process->stderr_size,
    };

    run->has_terminal = process->terminal;
    send_start(errand, process->pid);
    open_outputs(errand, &params.stdout_stream, &params.stderr_stream);
    errand_await(errand, hutch_process_attach_async(errand->hutch, &params, on_ended, errand));
}

void envd_connect(struct errand *errand)
{
    json_t *selector;

    errand_new_state(errand, struct run);
    if (fields_read(errand, errand->body, {"process", FIELD_OBJECT, &selector, true}))
        process_select(errand, selector, attach);
}
