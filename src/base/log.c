#include "base/log.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "base/thread.h"

#include <inttypes.h>
#include <stdio.h>

#define BACKLOG_MAX (1 * MiB)
#define STOP_TIMEOUT_S 2

enum log_level log_threshold = LOG_LEVEL_INFO;

static const char *const level_names[] = {"debug", "info", "warn", "error"};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_t thread;
    bool running;
    struct buf backlog;
    uint64_t dropped;
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

static void format_field(struct buf *line, const char *key, const char *value)
{
    const char *quote = !value[0] || strpbrk(value, " =\"\\") ? "\"" : "";

    buf_printf(line, " %s=%s", key, quote);
    text_escape(line, value, strlen(value), "", "\"\\");
    buf_append(line, quote, strlen(quote));
}

static void format_line(struct buf *line, enum log_level level, const char *const *fields)
{
    uint64_t now_ms = clock_unix_ms();
    time_t seconds = (time_t)(now_ms / 1000);
    char date[32];

    strftime(date, sizeof date, "%FT%T", gmtime_r(&seconds, &(struct tm){0}));
    buf_printf(line, "time=%s.%03uZ level=%s", date, (unsigned)(now_ms % 1000), level_names[level]);
    format_field(line, "msg", *fields++);
    for (; fields[0]; fields += 2) {
        if (fields[1])
            format_field(line, fields[0], fields[1]);
    }
    buf_append(line, "\n", 1);
}

static void emit(const struct buf *lines)
{
    struct error nowhere_to_tell;

    fs_write_all(STDERR_FILENO, lines->data, lines->size, &nowhere_to_tell);
}

void log_write(enum log_level level, const char *const *fields)
{
    auto_buf struct buf line = {0};

    format_line(&line, level, fields);
    pthread_mutex_lock(&writer.lock);
    if (!writer.running)
        emit(&line);
    else if (writer.backlog.size < BACKLOG_MAX)
        buf_append(&writer.backlog, line.data, line.size);
    else
        writer.dropped++;
    pthread_mutex_unlock(&writer.lock);
    pthread_cond_signal(&writer.wake);
}

static void *write_backlog(void *unused)
{
    pthread_mutex_lock(&writer.lock);
    while (writer.running || writer.backlog.size > 0) {
        auto_buf struct buf lines = writer.backlog;

        writer.backlog = (struct buf){0};
        if (lines.size == 0) {
            pthread_cond_wait(&writer.wake, &writer.lock);
            continue;
        }
        if (writer.dropped) {
            const char *fields[] = {"log lines dropped", "count", log_number(writer.dropped), NULL};

            format_line(&lines, LOG_LEVEL_WARN, fields);
            writer.dropped = 0;
        }
        pthread_mutex_unlock(&writer.lock);
        emit(&lines);
        pthread_mutex_lock(&writer.lock);
    }
    pthread_mutex_unlock(&writer.lock);
    return NULL;
}

void log_start(void)
{
    pthread_mutex_lock(&writer.lock);
    writer.running = thread_start(&writer.thread, "log", write_backlog, NULL);
    pthread_mutex_unlock(&writer.lock);
}

void log_stop(void)
{
    struct timespec deadline = {.tv_sec = time(NULL) + STOP_TIMEOUT_S};
    bool was_running;

    pthread_mutex_lock(&writer.lock);
    was_running = writer.running;
    writer.running = false;
    pthread_mutex_unlock(&writer.lock);
    pthread_cond_signal(&writer.wake);
    if (was_running)
        pthread_timedjoin_np(writer.thread, NULL, &deadline);
}

const char *log_format_number(char text[24], uint64_t number)
{
    snprintf(text, 24, "%" PRIu64, number);
    return text;
}

int log_parse_level(const char *name, enum log_level *level, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(level_names); i++) {
        if (strcasecmp(name, level_names[i]) == 0) {
            *level = (enum log_level)i;
            return 0;
        }
    }
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' is not debug, info, warn or error",
                     name);
}
