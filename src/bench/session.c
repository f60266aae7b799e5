#include "bench/session.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/value.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

/* How often progress is shown, and how long a signal can go unseen if it just misses the poll. */
#define TICK_NS (200 * NS_PER_MS)
#define CLEAR_LINE "\r\033[K"

void session_init(struct session *session, struct hutch *hutch, const struct bench_plan *plan)
{
    *session = (struct session){
        .hutch = hutch,
        .plan = plan,
        .report = json_object(),
        .notes = json_array(),
        .label = {"hutch.bench", session->id},
        .subjects = json_array(),
        .on_terminal = !plan->quiet && isatty(STDERR_FILENO),
    };
    random_id(session->id);
}

void session_fini(struct session *session)
{
    if (session->on_terminal)
        fputs(CLEAR_LINE, stderr);
    json_decref(session->report);
    json_decref(session->notes);
    json_decref(session->subjects);
    rpc_value_free(session->model);
}

uint64_t now_ns(void)
{
    return clock_read_ns(CLOCK_MONOTONIC);
}

bool session_connected(const struct session *session)
{
    return hutch_events(session->hutch) != 0;
}

bool session_stopped(const struct session *session)
{
    return *session->plan->stop || !session_connected(session);
}

void session_pump(struct session *session, uint64_t until_ns)
{
    struct pollfd watched = {hutch_fd(session->hutch), hutch_events(session->hutch)};
    uint64_t now = now_ns();
    struct timespec timeout = {.tv_nsec = until_ns > now ? (long)MIN(until_ns - now, TICK_NS) : 0};

    if (ppoll(&watched, 1, &timeout, NULL) > 0)
        hutch_dispatch(session->hutch);
}

void session_sleep(struct session *session, uint64_t ms)
{
    uint64_t until_ns = now_ns() + ms * NS_PER_MS;

    while (now_ns() < until_ns && !session_stopped(session))
        session_pump(session, until_ns);
}

int session_blame(const struct session *session, struct error *err)
{
    const struct hutch_error *error = hutch_last_error(session->hutch);

    return error_set(err, error->code, "%s", error->message);
}

void session_note(struct session *session, const char *format, ...)
{
    char note[2 * ERROR_MESSAGE_MAX];
    int used = snprintf(note, sizeof note, "%s: ", session->doing);
    va_list args;

    va_start(args, format);
    vsnprintf(note + used, sizeof note - (size_t)used, format, args);
    va_end(args);
    json_array_append_new(session->notes, report_text(note));
}

void session_announce(struct session *session, const char *what, const char *detail)
{
    snprintf(session->doing, sizeof session->doing, "%s%s%s", what, detail ? ":" : "",
             detail ?: "");
    if (session->on_terminal)
        fprintf(stderr, CLEAR_LINE "%s", session->doing);
    else if (!session->plan->quiet)
        fprintf(stderr, "hutch: bench: %s\n", session->doing);
}

void session_progress(struct session *session, const char *format, ...)
{
    char text[128];
    va_list args;

    if (!session->on_terminal || now_ns() - session->shown_ns < TICK_NS)
        return;
    session->shown_ns = now_ns();
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, CLEAR_LINE "%s  %s", session->doing, text);
}

json_t *report_text(const char *text)
{
    auto_free char *copy = mem_strdup(text);

    text_repair(copy);
    return json_string(copy);
}
