/*
 * Structured logs on standard error, one logfmt line for each call:
 *
 *     log_info("sandbox started", "sandbox", id, "ms", log_number(elapsed_ms));
 *
 * After the message come pairs of a key and a string; a pair whose value is NULL is left out.
 * Values are quoted and escaped, so they may be anyone's text. Any thread may log.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>

enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_INFO, LOG_LEVEL_WARN, LOG_LEVEL_ERROR };

extern enum log_level log_threshold;

#define log_at(level, ...)                                                                         \
    ((level) >= log_threshold ? log_write(level, (const char *[]){__VA_ARGS__, NULL}) : (void)0)
#define log_debug(...) log_at(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_at(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warn(...) log_at(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_error(...) log_at(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_number(number) log_format_number((char[24]){0}, number)

void log_write(enum log_level level, const char *const *fields);
const char *log_format_number(char text[24], uint64_t number);
int log_parse_level(const char *name, enum log_level *level, struct error *err);

/*
 * Between these two calls a thread does the writing, so that a stalled reader stalls nobody. When
 * too much is waiting, lines are dropped, and a later line says how many.
 */
void log_start(void);
void log_stop(void);
