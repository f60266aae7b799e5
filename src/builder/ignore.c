#include "builder/ignore.h"

#include "base/mem.h"
#include "base/text.h"
#include "builder/words.h"

#include <regex.h>

struct ignore_rule {
    regex_t regex;
    bool exception;
    char *stem; /* the pattern, up to its first special character */
    struct ignore_rule *previous;
};

/* What matches a folder matches all that is in it. */
static void translate(const char *pattern, struct buf *regex)
{
    buf_printf(regex, "^");
    for (const char *at = pattern; *at; at++) {
        if (text_starts(at, "**")) {
            buf_printf(regex, "%s", at[2] == '/' ? "(.*/)?" : ".*");
            at += at[2] == '/' ? 2 : 1;
        } else if (*at == '*' || *at == '?') {
            buf_printf(regex, "[^/]%s", *at == '*' ? "*" : "");
        } else if (*at == '[') {
            size_t size = strcspn(at, "]");

            size += at[size] == ']';
            buf_append(regex, at, size);
            at += size - 1;
        } else {
            at += *at == '\\' && at[1];
            buf_printf(regex, "%s%c", strchr(".^$+(){}|\\*?[", *at) ? "\\" : "", *at);
        }
    }
    buf_printf(regex, "(/.*)?$");
}

static int add_rule(struct ignore *ignore, char *line, struct error *err)
{
    auto_free struct ignore_rule *rule = mem_new(struct ignore_rule);
    auto_arena struct arena arena = {0};
    auto_buf struct buf regex = {0};
    const char *pattern;

    rule->exception = line[0] == '!';
    pattern = words_path(&arena, "/", words_trim(line + rule->exception));
    translate(pattern, &regex);
    if (regcomp(&rule->regex, buf_text(&regex), REG_EXTENDED | REG_NOSUB) != 0)
        return builder_refuse(err, "'%s' is not a pattern", line);
    rule->stem = mem_check(strndup(pattern, strcspn(pattern, "*?[\\")));
    rule->previous = ignore->last;
    ignore->last = take_ptr(rule);
    return 0;
}

int ignore_parse(struct ignore *ignore, const void *data, size_t size, struct error *err)
{
    auto_free char *text = mem_check(strndup(data, size));
    char *rest = text + (text_starts(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
    unsigned number = 1;

    if (strlen(text) != size)
        return builder_refuse(err, "it has a zero byte; if it is UTF-16, save it as UTF-8");
    for (char *line; (line = strsep(&rest, "\n")); number++) {
        bool comment = line[0] == '#';

        line = words_trim(line);
        if (strchr(line, '\r'))
            return builder_refuse(err, "line %u: a lone CR; lines must end with LF or CR LF",
                                  number);
        if (!comment && *line && add_rule(ignore, line, err) < 0)
            return error_wrap(err, "line %u", number);
    }
    return 0;
}

void ignore_fini(struct ignore *ignore)
{
    while (ignore->last) {
        auto_free struct ignore_rule *rule = ignore->last;

        ignore->last = rule->previous;
        regfree(&rule->regex);
        free(rule->stem);
    }
}

bool ignore_excludes(const struct ignore *ignore, const char *path)
{
    for (const struct ignore_rule *rule = ignore->last; rule; rule = rule->previous) {
        if (regexec(&rule->regex, path, 0, NULL, 0) == 0)
            return !rule->exception && !text_equal(path, "/");
    }
    return false;
}

bool ignore_excludes_all(const struct ignore *ignore, const char *folder)
{
    auto_free char *inside = mem_printf("%s/", folder);

    for (const struct ignore_rule *rule = ignore->last; rule; rule = rule->previous) {
        if (rule->exception && (text_starts(inside, rule->stem) || text_starts(rule->stem, inside)))
            return false;
    }
    return ignore_excludes(ignore, folder);
}
