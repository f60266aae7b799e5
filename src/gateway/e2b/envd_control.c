/* The routes that list commands, and act on one that is running. */
#include "gateway/e2b/routes.h"

#include "base/base64.h"
#include "base/mem.h"
#include "base/text.h"
#include "gateway/e2b/process.h"

#include <signal.h>

struct control {
    struct selection selection;
    uint32_t signal;
    struct hutch_terminal terminal;
    json_t *input;

    const char *process; /* that a stream of input has chosen */
};

static void on_done(void *arg, const struct hutch_error *error, const struct hutch_empty *empty)
{
    if (!errand_has_failed(arg, error))
        errand_reply(arg, 200, json_object());
}

/* List */

static json_t *describe(const struct hutch_process *process)
{
    json_t *args = json_array();

    for (size_t i = 1; i < process->argv.count; i++)
        json_array_append_new(args, json_text(process->argv.items[i]));
    return json_pack("{s:I, s:{s:o, s:o}}", "pid", (json_int_t)process->pid, "config", "cmd",
                     json_text(process->argv.items[0]), "args", args);
}

static void on_listed(void *arg, const struct hutch_error *error,
                      const struct hutch_process_list_result *result)
{
    json_t *list;

    if (errand_has_failed(arg, error))
        return;
    list = json_array();
    for (size_t i = 0; i < result->processes.count; i++) {
        if (result->processes.items[i]->running)
            json_array_append_new(list, describe(result->processes.items[i]));
    }
    errand_reply(arg, 200, json_pack("{s:o}", "processes", list));
}

void envd_list(struct errand *errand)
{
    struct hutch_process_list_params params = {errand->sandbox};

    if (fields_read_none(errand, errand->body))
        errand_await(errand, hutch_process_list_async(errand->hutch, &params, on_listed, errand));
}

/* SendSignal */

static void send_signal(struct errand *errand, const struct hutch_process *process)
{
    const struct control *control = errand->state;
    struct hutch_process_signal_params params = {errand->sandbox, process->process,
                                                 control->signal};

    errand_await(errand, hutch_process_signal_async(errand->hutch, &params, on_done, errand));
}

void envd_signal(struct errand *errand)
{
    struct control *control = errand_new_state(errand, struct control);
    const char *name;
    json_t *selector;

    if (!fields_read(errand, errand->body, {"process", FIELD_OBJECT, &selector, true},
                     {"signal", FIELD_TEXT, &name, true}))
        return;
    control->signal = text_equal(name, "SIGNAL_SIGKILL") ? SIGKILL : SIGTERM;
    if (control->signal == SIGKILL || text_equal(name, "SIGNAL_SIGTERM"))
        process_select(errand, selector, send_signal);
    else
        errand_refuse(errand, FAULT_INVALID, "'signal' is SIGNAL_SIGKILL or SIGNAL_SIGTERM");
}

/* Update */

static void resize(struct errand *errand, const struct hutch_process *process)
{
    const struct control *control = errand->state;
    struct hutch_process_resize_params params = {errand->sandbox, process->process,
                                                 &control->terminal};

    errand_await(errand, hutch_process_resize_async(errand->hutch, &params, on_done, errand));
}

void envd_resize(struct errand *errand)
{
    struct control *control = errand_new_state(errand, struct control);
    json_t *selector, *pty;

    if (fields_read(errand, errand->body, {"process", FIELD_OBJECT, &selector, true},
                    {"pty", FIELD_OBJECT, &pty, true}) &&
        process_read_terminal(errand, pty, &control->terminal))
        process_select(errand, selector, resize);
}

/* CloseStdin */

static void close_stdin(struct errand *errand, const struct hutch_process *process)
{
    struct hutch_process_ref ref = {errand->sandbox, process->process};

    errand_await(errand, hutch_process_close_stdin_async(errand->hutch, &ref, on_done, errand));
}

void envd_close_stdin(struct errand *errand)
{
    json_t *selector;

    errand_new_state(errand, struct control);
    if (fields_read(errand, errand->body, {"process", FIELD_OBJECT, &selector, true}))
        process_select(errand, selector, close_stdin);
}

/* SendInput */

static void write_input(struct errand *errand, json_t *input, const char *process,
                        hutch_process_write_fn *done)
{
    struct hutch_process_write_params params = {errand->sandbox, process};
    auto_buf struct buf bytes = {0};
    const char *base64 = "";
    struct error err;

    if (!fields_read(errand, input, {"stdin", FIELD_TEXT, &base64}, {"pty", FIELD_TEXT, &base64}))
        return;
    if (base64_decode(&bytes, base64, strlen(base64), &err) < 0) {
        errand_fail(errand, err.code, err.message);
        return;
    }
    params.data = (struct hutch_bytes){bytes.data, bytes.size};
    errand_await(errand, hutch_process_write_async(errand->hutch, &params, done, errand));
}

static void send_input(struct errand *errand, const struct hutch_process *process)
{
    const struct control *control = errand->state;

    write_input(errand, control->input, process->process, on_done);
}

void envd_send_input(struct errand *errand)
{
    struct control *control = errand_new_state(errand, struct control);
    json_t *selector;

    if (fields_read(errand, errand->body, {"process", FIELD_OBJECT, &selector, true},
                    {"input", FIELD_OBJECT, &control->input, true}))
        process_select(errand, selector, send_input);
}

/* StreamInput */

static void feed(struct errand *errand);

static void on_fed(void *arg, const struct hutch_error *error, const struct hutch_empty *empty)
{
    if (!errand_has_failed(arg, error))
        feed(arg);
}

static void choose(struct errand *errand, const struct hutch_process *process)
{
    struct control *control = errand->state;

    control->process = errand_keep(errand, mem_strdup(process->process));
    feed(errand);
}

static void take_event(struct errand *errand)
{
    const struct control *control = errand->state;
    json_t *start = NULL, *data = NULL, *keepalive = NULL, *inner;

    if (!fields_read(errand, errand->body, {"start", FIELD_OBJECT, &start},
                     {"data", FIELD_OBJECT, &data}, {"keepalive", FIELD_OBJECT, &keepalive}))
        return;
    if (control->process ? start != NULL : data != NULL)
        errand_refuse(errand, FAULT_INVALID, "'start' must come first, and once");
    else if (start && fields_read(errand, start, {"process", FIELD_OBJECT, &inner, true}))
        process_select(errand, inner, choose);
    else if (data && fields_read(errand, data, {"input", FIELD_OBJECT, &inner, true}))
        write_input(errand, inner, control->process, on_fed);
}

static void feed(struct errand *errand)
{
    while (!errand->call && !errand_is_over(errand) && errand_take_frame(errand))
        take_event(errand);
    if (!errand->call && !errand_is_over(errand) && exchange_has_all(errand->exchange)) {
        errand_send(errand, json_object());
        errand_end_stream(errand);
    }
}

void envd_stream_input(struct errand *errand)
{
    errand_new_state(errand, struct control);
    errand->on_body = feed;
    feed(errand);
}
