/* An errand's answers, in each dialect. */
#include "gateway/errand.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"

#include <arpa/inet.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#define FRAME_IS_LAST 2
#define PING_INTERVAL_S 50
#define LAST_TIME_MS 253402300799000 /* no later year has four digits */

static const struct {
    unsigned status;
    const char *connect_code;
} faults[] = {
    [FAULT_INVALID] = {400, "invalid_argument"},
    [FAULT_UNAUTHENTICATED] = {401, "unauthenticated"},
    [FAULT_DENIED] = {403, "permission_denied"},
    [FAULT_NOT_FOUND] = {404, "not_found"},
    [FAULT_EXISTS] = {409, "already_exists"},
    [FAULT_CONFLICT] = {409, "failed_precondition"},
    [FAULT_TOO_LARGE] = {413, "out_of_range"},
    [FAULT_BUSY] = {429, "resource_exhausted"},
    [FAULT_INTERNAL] = {500, "internal"},
    [FAULT_LACKING] = {501, "unimplemented"},
    [FAULT_UNREACHABLE] = {502, "unavailable"},
    [FAULT_UNAVAILABLE] = {503, "unavailable"},
    [FAULT_TIMEOUT] = {504, "deadline_exceeded"},
    [FAULT_NO_SPACE] = {507, "failed_precondition"},
};

/* JSON. */

json_t *json_text(const char *text)
{
    auto_free char *copy = mem_strdup(text);

    text_repair(copy);
    return mem_check(json_string(copy));
}

json_t *json_time(uint64_t unix_ms)
{
    time_t seconds = (time_t)(MIN(unix_ms, LAST_TIME_MS) / 1000);
    char text[32];

    strftime(text, sizeof text, "%FT%T", gmtime_r(&seconds, &(struct tm){0}));
    return json_sprintf("%s.%03uZ", text, (unsigned)(unix_ms % 1000));
}

static int append(const char *text, size_t size, void *out)
{
    buf_append(out, text, size);
    return 0;
}

void json_print(struct buf *out, const json_t *value)
{
    json_dump_callback(value, append, out, JSON_COMPACT);
}

/* Whole answers. */

void errand_reply(struct errand *errand, unsigned status, json_t *body)
{
    auto_buf struct buf text = {0};

    if (body)
        json_print(&text, body);
    json_decref(body);
    if (text.size > EXCHANGE_WINDOW)
        errand_weigh(errand, errand->weight + text.size);
    if (!errand_is_over(errand))
        exchange_answer(errand->exchange, status, "application/json", text.data, text.size);
}

/* Streams. */

void errand_write(struct errand *errand, const void *data, size_t size)
{
    if (errand_is_over(errand))
        return;
    exchange_write(errand->exchange, data, size);
    if (!errand->hutch || !exchange_is_congested(errand->exchange))
        return;
    for (size_t i = 0; i < ARRAY_SIZE(errand->downloads); i++)
        hutch_download_hold(errand->hutch, errand->downloads[i], true);
}

static void send_frame(struct errand *errand, uint8_t flags, const void *json, size_t size)
{
    auto_buf struct buf frame = {0};

    if (errand_is_over(errand))
        return;
    if (errand->exchange->phase == EXCHANGE_UNANSWERED) {
        exchange_add_header(errand->exchange, "Content-Type", "application/connect+json");
        exchange_begin(errand->exchange, 200, EXCHANGE_CHUNKED);
    }
    buf_append(&frame, &flags, 1);
    buf_append(&frame, &(uint32_t){htonl((uint32_t)size)}, sizeof(uint32_t));
    buf_append(&frame, json, size);
    errand_write(errand, frame.data, frame.size);
    ev_timer_again(EV_DEFAULT, &errand->heartbeat);
    if (flags & FRAME_IS_LAST)
        exchange_finish(errand->exchange);
}

static void send_message(struct errand *errand, uint8_t flags, json_t *message)
{
    auto_buf struct buf text = {0};

    json_print(&text, mem_check(message));
    json_decref(message);
    send_frame(errand, flags, text.data, text.size);
}

void errand_send_text(struct errand *errand, const void *json, size_t size)
{
    send_frame(errand, 0, json, size);
}

void errand_send(struct errand *errand, json_t *message)
{
    send_message(errand, 0, message);
}

void errand_end_stream(struct errand *errand)
{
    send_message(errand, FRAME_IS_LAST, json_object());
}

static void on_silence(struct ev_loop *loop, ev_timer *watcher, int events)
{
    errand_send_text(container_of(watcher, struct errand, heartbeat), watcher->data,
                     strlen(watcher->data));
}

void errand_keep_alive(struct errand *errand, const char *json)
{
    const char *asked = errand_header(errand, "Keepalive-Ping-Interval") ?: "";
    uint64_t interval_s;

    if (units_count(asked, 1, UINT16_MAX, &interval_s, &(struct error){0}) < 0)
        interval_s = PING_INTERVAL_S;
    ev_set_cb(&errand->heartbeat, on_silence);
    errand->heartbeat.data = (void *)json;
    errand->heartbeat.repeat = (double)interval_s;
}

/* Failures. */

bool errand_refuse(struct errand *errand, enum fault fault, const char *format, ...)
{
    enum dialect dialect = errand->route->dialect;
    bool is_framed = dialect == DIALECT_STREAM || dialect == DIALECT_FEED;
    char message[2 * ERROR_MESSAGE_MAX];
    json_t *error;
    va_list args;

    if (errand_is_over(errand))
        return false;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    errand->exchange->last |= !errand->account; /* A stranger pays a connection for each try. */
    if (fault == FAULT_INTERNAL)
        log_warn("request failed", "route", errand->route->path, "error", message);

    error =
        json_pack("{s:o, s:o}", "code",
                  is_framed || dialect == DIALECT_UNARY ? json_string(faults[fault].connect_code)
                                                        : json_integer(faults[fault].status),
                  "message", json_text(message));
    if (is_framed) {
        send_message(errand, FRAME_IS_LAST, json_pack("{s:o}", "error", error));
    } else if (errand->exchange->phase == EXCHANGE_UNANSWERED) {
        errand_reply(errand, faults[fault].status, error);
    } else {
        json_decref(error);
        exchange_break(errand->exchange);
    }
    return false;
}

/* The SDKs look for the words "was not found". */
void errand_fail_as_gone(struct errand *errand, const char *why)
{
    errand_refuse(errand,
                  errand->route->dialect == DIALECT_API ? FAULT_NOT_FOUND : FAULT_UNREACHABLE,
                  "the sandbox was not found%s%s", why[0] ? " running: " : "", why);
}

static enum fault fault_of(enum hutch_code code)
{
    switch (code) {
    case HUTCH_ERR_INVALID_ARGUMENT:
    case HUTCH_ERR_PROGRAM_NOT_FOUND:
    case HUTCH_ERR_PROGRAM_NOT_RUNNABLE:
        return FAULT_INVALID;
    case HUTCH_ERR_PERMISSION_DENIED:
        return FAULT_DENIED;
    case HUTCH_ERR_NOT_FOUND:
    case HUTCH_ERR_SNAPSHOT_NOT_FOUND:
    case HUTCH_ERR_IMAGE_NOT_FOUND:
        return FAULT_NOT_FOUND;
    case HUTCH_ERR_ALREADY_EXISTS:
        return FAULT_EXISTS;
    case HUTCH_ERR_CONFLICT:
    case HUTCH_ERR_INVALID_STATE:
    case HUTCH_ERR_INCOMPATIBLE:
        return FAULT_CONFLICT;
    case HUTCH_ERR_TOO_LARGE:
        return FAULT_TOO_LARGE;
    case HUTCH_ERR_BUSY:
    case HUTCH_ERR_QUOTA_EXCEEDED:
        return FAULT_BUSY;
    case HUTCH_ERR_CONNECTION_REFUSED:
    case HUTCH_ERR_CONNECTION_RESET:
        return FAULT_UNREACHABLE;
    case HUTCH_ERR_NO_CAPACITY:
    case HUTCH_ERR_DRAINING:
    case HUTCH_ERR_UNAVAILABLE:
        return FAULT_UNAVAILABLE;
    case HUTCH_ERR_TIMEOUT:
        return FAULT_TIMEOUT;
    case HUTCH_ERR_NO_SPACE:
        return FAULT_NO_SPACE;
    default:
        return FAULT_INTERNAL;
    }
}

void errand_fail(struct errand *errand, enum hutch_code code, const char *message)
{
    bool is_in_guest = errand->route->dialect != DIALECT_API;

    if (code == HUTCH_ERR_SANDBOX_NOT_FOUND || code == HUTCH_ERR_DESTROYED)
        errand_fail_as_gone(errand, "");
    else if (is_in_guest && (code == HUTCH_ERR_SUSPENDED || code == HUTCH_ERR_INVALID_STATE))
        errand_fail_as_gone(errand, "it is paused, or is ending");
    else if (errand->sandbox[0] && code == HUTCH_ERR_SANDBOX_FAILED)
        errand_fail_as_gone(errand, message);
    else
        errand_refuse(errand, fault_of(code), "%s", message);
}
