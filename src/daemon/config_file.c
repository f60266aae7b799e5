/*
 * The configuration file, however an editor has saved it.
 *
 * inih judges each line and finds its key. But it takes an indented line for more of the last, and
 * cuts a line at 198 bytes and a section's name at 49, which a tenant's name or ceiling can exceed.
 * So it is shown the trimmed head of each line, and sections and values come from the whole.
 */
#include "daemon/config.h"

#include "base/fs.h"
#include "base/text.h"

#include <ini.h>
#include <stdio.h>

#define FILE_MAX (1 * MiB)
#define BLANKS " \t"
#define EXPECTED "expected '[section]' or 'key = value'"
#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

struct reading {
    struct config *config;
    char *rest, *line;
    const char *section;
    int number, failed_at;
    struct error *err;
};

/* These come unseen with text that was copied from a web page, or from another file. */
static void blank_invisibles(char *text)
{
    static const char *const invisibles[] = {"\ufeff", "\u00a0", "\u200b"};

    for (char *at = text; *at; at++) {
        for (size_t i = 0; i < ARRAY_SIZE(invisibles); i++) {
            if (text_starts(at, invisibles[i]))
                memset(at, ' ', strlen(invisibles[i]));
        }
    }
}

static char *cut_line(char **rest)
{
    char *end = *rest + strcspn(*rest, "\r\n"), *line = *rest;

    *rest = *end ? end + 1 + text_starts(end, "\r\n") : NULL;
    *end = '\0';
    return line;
}

static char *trim(char *text)
{
    size_t size = strlen(text);

    while (size > 0 && strchr(BLANKS, text[size - 1]))
        text[--size] = '\0';
    return text + strspn(text, BLANKS);
}

/* Whether nothing but a comment follows. */
static bool is_over(const char *rest)
{
    return strchr("#;", rest[strspn(rest, BLANKS)]) != NULL;
}

/* Takes off a comment, and quotes that enclose all the rest. */
static char *bare_value(char *value)
{
    static const char *const quotes[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};
    char *end = value += strspn(value, BLANKS);

    for (size_t i = 0; i < ARRAY_SIZE(quotes); i++) {
        const char *open = quotes[i][0], *close = quotes[i][1];
        char *at = text_starts(value, open) ? strstr(value + strlen(open), close) : NULL;

        if (at && is_over(at + strlen(close))) {
            *at = '\0';
            return value + strlen(open);
        }
    }
    while (*end && !(strchr("#;", *end) && (end == value || strchr(BLANKS, end[-1]))))
        end++;
    *end = '\0';
    return trim(value);
}

static int enter(struct reading *reading)
{
    char *end = strchr(reading->line, ']');

    if (!end || !is_over(end + 1))
        return refuse(reading->err, EXPECTED);
    *end = '\0';
    reading->section = trim(reading->line + 1);
    return config_check_section(reading->section, reading->err);
}

static char *next_line(char *head, int capacity, void *arg)
{
    struct reading *reading = arg;

    if (!reading->rest || reading->failed_at)
        return NULL;
    reading->number++;
    reading->line = trim(cut_line(&reading->rest));
    snprintf(head, (size_t)capacity, "%.*s", capacity - 2, reading->line);
    if (reading->line[0] == '[' && enter(reading) < 0)
        reading->failed_at = reading->number;
    return head;
}

static int on_pair(void *arg, const char *cut_section, const char *key, const char *cut_value)
{
    struct reading *reading = arg;
    const char *value = bare_value(strpbrk(reading->line, "=:") + 1);

    if (reading->section ? config_set(reading->config, reading->section, key, value, reading->err)
                         : refuse(reading->err, "'%s' needs a [section] above it", key))
        reading->failed_at = reading->number;
    return !reading->failed_at;
}

int config_read(struct config *config, const char *path, struct error *err)
{
    struct reading reading = {config, .err = err};
    auto_buf struct buf text = {0};
    int number;

    if (fs_read(path, FILE_MAX, &text, err) < 0)
        return -1;
    reading.rest = buf_text(&text);
    if (strlen(reading.rest) < text.size)
        return refuse(err, "%s is not text; save it as UTF-8", path);
    blank_invisibles(reading.rest);
    number = ini_parse_stream(next_line, &reading, on_pair, &reading) ?: reading.failed_at;
    if (number != reading.failed_at)
        (void)refuse(err, EXPECTED);
    return number ? error_wrap(err, "%s:%d", path, number) : 0;
}
