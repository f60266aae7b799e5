/*
 * One request is out at a time:
 *
 *     start -> look at the command -> run the check -> freeze
 *                 ^        |               |
 *                 +- rest -+---------------+-> kill the command -> fetch its output
 */
#include "sandbox/startup.h"

#include "base/clock.h"
#include "base/text.h"
#include "sandbox/host.h"

#define PROCESS "start"
#define HOSTNAME "hutch"
#define DEFAULT_TIMEOUT_MS 60000
#define REST_S 0.1
#define ANSWER_TIMEOUT_MS 60000 /* beyond the deadline; a freeze writes out the disk */
#define LOGGED_MAX (4 * KiB)    /* of each output */
#define QUOTED_MAX 200

#define failed(err, ...) error_format(err, HUTCH_ERR_SANDBOX_FAILED, 0, __VA_ARGS__)

static const struct hutch_process_ref command = {HOSTNAME, PROCESS};

static void look(struct startup *startup);

void startup_cancel(struct startup *startup)
{
    ev_timer_stop(startup->machine->host->loop, &startup->timer);
    if (startup->asking)
        rpc_forget(&startup->machine->link.peer, startup->request);
    startup->asking = false;
}

static void finish(struct startup *startup, const struct error *err)
{
    startup_cancel(startup);
    op_done(startup->waiter, startup->verdict.code ? &startup->verdict : err);
}

static double allowed_s(const struct startup *startup)
{
    return engine_seconds(startup->waiter->engine,
                          startup->start->timeout_ms ?: DEFAULT_TIMEOUT_MS);
}

static uint64_t left_ms(const struct startup *startup)
{
    uint64_t now_us = clock_steady_us();

    return now_us < startup->deadline_us ? howmany(startup->deadline_us - now_us, 1000) : 0;
}

static void set_timer(struct startup *startup, double after_s)
{
    ev_timer_stop(startup->machine->host->loop, &startup->timer);
    ev_timer_set(&startup->timer, after_s, 0);
    ev_timer_start(startup->machine->host->loop, &startup->timer);
}

static void on_timer(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct startup *startup = container_of(watcher, struct startup, timer);
    struct error err;

    if (!startup->asking) {
        look(startup);
        return;
    }
    failed(&err, "the guest stopped answering while its start command ran");
    finish(startup, &err);
}

/* The guest chooses an error's code, and `cancelled` would have the template built over and over.
 */
static void on_reply(void *arg, const struct error *err, const void *result)
{
    struct startup *startup = arg;
    struct error refusal;

    startup->asking = false;
    if (err && !startup->machine->link.peer.closed) {
        failed(&refusal, "of the start command or its check, the guest says: %s", err->message);
        err = &refusal;
    }
    if (err)
        finish(startup, err);
    else
        startup->on_answer(startup, result);
}

static void ask(struct startup *startup, const struct rpc_method *method, const void *params,
                void (*on_answer)(struct startup *startup, const void *result))
{
    struct error err;

    startup->on_answer = on_answer;
    startup->asking = rpc_request(&startup->machine->link.peer, method, params, on_reply, startup,
                                  &startup->request, &err) == 0;
    if (startup->asking)
        set_timer(startup, (double)left_ms(startup) / 1e3 +
                               engine_seconds(startup->waiter->engine, ANSWER_TIMEOUT_MS));
    else
        finish(startup, &err);
}

/* Failure. */

static void append_last(struct buf *out, struct hutch_bytes text, size_t limit)
{
    size_t size = MIN(text.size, limit);

    if (size > 0)
        buf_append(out, (const char *)text.data + text.size - size, size);
}

static void log_output(struct startup *startup, const char *whose, const struct hutch_outcome *end)
{
    buf_printf(&startup->output, "\n--- the last output of the %s ---\n", whose);
    append_last(&startup->output, end->stdout_data, LOGGED_MAX);
    append_last(&startup->output, end->stderr_data, LOGGED_MAX);
}

static void on_output(struct startup *startup, const void *result)
{
    const struct hutch_outcome *end = result;
    struct hutch_bytes last = end->stderr_data.size ? end->stderr_data : end->stdout_data;
    struct error cause = startup->verdict;
    auto_buf struct buf quote = {0};

    log_output(startup, "start command", end);
    while (last.size > 0 && ((const char *)last.data)[last.size - 1] == '\n')
        last.size--;
    append_last(&quote, last, QUOTED_MAX);
    text_repair(buf_text(&quote));
    if (quote.size > 0)
        failed(&startup->verdict, "%s; it last wrote: %s", cause.message, buf_text(&quote));
    finish(startup, NULL);
}

static uint64_t offset_of_last(uint64_t size)
{
    return size - MIN(size, LOGGED_MAX);
}

static void on_killed(struct startup *startup, const void *result)
{
    const struct hutch_process *process = result;
    struct hutch_process_attach_params params = {
        .sandbox = HOSTNAME,
        .process = PROCESS,
        .stdout_offset = offset_of_last(process->stdout_size),
        .stderr_offset = offset_of_last(process->stderr_size),
    };

    ask(startup, &rpc_method_process_attach, &params, on_output);
}

/* Success. */

static void on_frozen(struct startup *startup, const void *result)
{
    if (!((const struct agent_guest_freeze_result *)result)->frozen)
        failed(&startup->verdict, "the start command's processes could not be frozen");
    finish(startup, NULL);
}

static void freeze(struct startup *startup)
{
    buf_fini(&startup->output);
    ask(startup, &rpc_method_guest_freeze, &(struct agent_guest_freeze_params){true}, on_frozen);
}

/* Waiting. */

static void on_checked(struct startup *startup, const void *result)
{
    const struct hutch_outcome *end = result;

    if (end->exit_code == 0) {
        freeze(startup);
        return;
    }
    /* One that the deadline cut short has less to tell than the one before. */
    if (end->ending != HUTCH_ENDING_TIMED_OUT || startup->output.size == 0) {
        buf_fini(&startup->output);
        log_output(startup, "readiness check", end);
    }
    set_timer(startup, REST_S);
}

static void check(struct startup *startup)
{
    struct hutch_process_run_params params = {
        .sandbox = HOSTNAME,
        .argv = startup->start->ready,
        .timeout_ms = left_ms(startup) ?: 1,
        .no_orphans = true,
    };

    ask(startup, &rpc_method_process_run, &params, on_checked);
}

static void on_seen(struct startup *startup, const void *result)
{
    const struct hutch_process *process = result;
    bool has_check = startup->start->ready.count > 0;

    if (process->ending == HUTCH_ENDING_OUT_OF_MEMORY)
        failed(&startup->verdict, "the start command ran out of memory");
    else if (process->exit_code != 0)
        failed(&startup->verdict, "the start command ended with status %u", process->exit_code);
    else if (!has_check && !process->running)
        freeze(startup);
    else if (left_ms(startup) == 0)
        failed(&startup->verdict, "%s within %g s",
               has_check ? "the readiness check did not pass"
                         : "the start command, which has no readiness check, did not end",
               allowed_s(startup));
    else if (has_check)
        check(startup);
    else
        set_timer(startup, REST_S);

    if (startup->verdict.code)
        ask(startup, &rpc_method_process_kill, &command, on_killed);
}

static void look(struct startup *startup)
{
    ask(startup, &rpc_method_process_get, &command, on_seen);
}

static void on_started(struct startup *startup, const void *result)
{
    look(startup);
}

void startup_set_up(struct machine *machine, const struct hutch_image_config *config, struct op *op)
{
    struct agent_guest_setup_params setup = {
        .hostname = HOSTNAME,
        .env = config->env,
        .user = config->user,
        .cwd = config->cwd,
    };

    machine_assign(machine, &setup, op);
}

void startup_run(struct startup *startup, struct machine *machine,
                 const struct hutch_image_start *start, struct op *op)
{
    struct hutch_process_start_params params = {
        .sandbox = HOSTNAME,
        .argv = start->command,
        .process = PROCESS,
        .service = true,
    };

    *startup = (struct startup){.machine = machine, .start = start, .waiter = op};
    startup->deadline_us = clock_steady_us() + (uint64_t)(allowed_s(startup) * 1e6);
    ev_init(&startup->timer, on_timer);
    ask(startup, &rpc_method_process_start, &params, on_started);
}
