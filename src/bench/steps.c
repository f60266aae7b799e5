#include "bench/steps.h"

#include "rpc/encode.h"
#include "rpc/schema.h"

#include <stdio.h>

#define COMPLAINT_MAX 200

static struct hutch *hutch_of(const struct round *round)
{
    return round->measure->session->hutch;
}

static size_t own_count(const struct round *round)
{
    return round->sandboxes.size / ID_SIZE;
}

static const char *own_id(const struct round *round, size_t i)
{
    return (const char *)round->sandboxes.data + i * ID_SIZE;
}

static void keep(struct round *round, const struct hutch_sandbox *sandbox)
{
    char id[ID_SIZE] = "";

    buf_append(&round->sandboxes, id_keep(id, sandbox->id), ID_SIZE);
    json_object_set_new(round->measure->held, id, json_null());
}

static void on_done(void *arg, const struct hutch_error *error, const struct hutch_empty *result)
{
    round_answer(arg, error);
}

static void on_changed(void *arg, const struct hutch_error *error,
                       const struct hutch_sandbox *sandbox)
{
    round_answer(arg, error);
}

void step_ping(struct round *round)
{
    round_await(round, hutch_ping_async(hutch_of(round), NULL, on_done, round));
}

static void on_created(void *arg, const struct hutch_error *error,
                       const struct hutch_sandbox *sandbox)
{
    struct round *round = arg;

    if (sandbox) {
        keep(round, sandbox);
        round->source = rpc_enum_name(&rpc_enum_source, sandbox->source);
    }
    round_answer(round, error);
}

void step_create(struct round *round)
{
    round_await(round, hutch_sandbox_create_async(hutch_of(round), &round->measure->create,
                                                  on_created, round));
}

static void on_forked(void *arg, const struct hutch_error *error,
                      const struct hutch_sandbox_fork_result *result)
{
    struct round *round = arg;

    if (result) {
        id_keep(round->measure->snapshot, result->snapshot->id);
        for (size_t i = 0; i < result->sandboxes.count; i++)
            keep(round, result->sandboxes.items[i]);
    }
    round_answer(round, error);
}

void step_fork(struct round *round)
{
    struct hutch_sandbox_fork_params params = {round->measure->subject, round->measure->copies};

    round_await(round, hutch_sandbox_fork_async(hutch_of(round), &params, on_forked, round));
}

bool step_check_outcome(struct round *round, const struct hutch_outcome *outcome)
{
    const char *said = (const char *)outcome->stderr_data.data ?: "";
    size_t size = MIN(outcome->stderr_data.size, COMPLAINT_MAX);
    char message[ERROR_MESSAGE_MAX];

    if (outcome->exit_code == 0)
        return true;
    while (size > 0 && said[size - 1] == '\n')
        size--;
    snprintf(message, sizeof message, "the command ended with status %u%s%.*s", outcome->exit_code,
             size ? ": " : "", (int)size, size ? said : "");
    round_fail(round, "command_failed", message);
    return false;
}

static void on_exited(void *arg, const struct hutch_error *error,
                      const struct hutch_outcome *outcome)
{
    if (outcome)
        step_check_outcome(arg, outcome);
    round_answer(arg, error);
}

void step_run(struct round *round)
{
    struct hutch_process_run_params params = {round->measure->subject, round->measure->command,
                                              .timeout_ms = COMMAND_TIMEOUT_MS};

    for (size_t i = 0; i < MAX(own_count(round), 1); i++) {
        if (own_count(round) > 0)
            params.sandbox = own_id(round, i);
        round_await(round, hutch_process_run_async(hutch_of(round), &params, on_exited, round));
    }
}

void step_pause(struct round *round)
{
    struct hutch_sleep params = {round->measure->subject};

    round_await(round, hutch_sandbox_pause_async(hutch_of(round), &params, on_changed, round));
}

void step_suspend(struct round *round)
{
    struct hutch_sleep params = {round->measure->subject};

    round_await(round, hutch_sandbox_suspend_async(hutch_of(round), &params, on_changed, round));
}

void step_resume(struct round *round)
{
    struct hutch_sandbox_resume_params params = {round->measure->subject};

    round_await(round, hutch_sandbox_resume_async(hutch_of(round), &params, on_changed, round));
}

void step_adopt(struct round *round)
{
    struct measure *measure = round->measure;

    id_keep(measure->subject, own_id(round, 0));
    json_array_append_new(measure->session->subjects, json_string(measure->subject));
}

void step_destroy(struct round *round)
{
    for (size_t i = 0; i < own_count(round); i++) {
        struct hutch_sandbox_ref params = {own_id(round, i)};

        json_object_del(round->measure->held, params.sandbox);
        round_await(round, hutch_sandbox_destroy_async(hutch_of(round), &params, on_done, round));
    }
}
