#include "builder/words.h"

#include "base/mem.h"
#include "base/text.h"

#include <ctype.h>
#include <fnmatch.h>
#include <jansson.h>

#define NESTING_MAX 32
#define WORD_SIZE_MAX (128 * KiB - 1)

struct lexer {
    const char *at;
    char escape;
    struct hutch_pairs variables;
    unsigned depth;
    struct error *err;
};

size_t words_span(const char *text, char escape)
{
    const char *at = text;

    for (char quote = 0; *at && (quote || !strchr(BLANKS, *at)); at++) {
        if (*at == escape && quote != '\'' && at[1])
            at++;
        else if (*at == quote)
            quote = 0;
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
    }
    return (size_t)(at - text);
}

int words_split(struct arena *arena, const char *text, char escape, struct hutch_strings *words,
                struct error *err)
{
    *words = (struct hutch_strings){0};
    while (*(text += strspn(text, BLANKS))) {
        size_t size = words_span(text, escape);

        if (words->count == WORDS_MAX)
            return builder_refuse(err, "it has over %d words", WORDS_MAX);
        arena_append(arena, words, arena_printf(arena, "%.*s", (int)size, text));
        text += size;
    }
    return 0;
}

bool words_from_json(struct arena *arena, const char *text, struct hutch_strings *words)
{
    json_auto_t *array = json_loads(text, 0, NULL);
    size_t count = json_array_size(array);
    const char **items = (const char **)arena_keep(arena, mem_zalloc((count + 1) * sizeof *items));

    for (size_t i = 0; i < count; i++) {
        const char *word = json_string_value(json_array_get(array, i));

        if (!word)
            return false;
        items[i] = arena_printf(arena, "%s", word);
    }
    if (json_is_array(array))
        *words = (struct hutch_strings){items, count};
    return json_is_array(array);
}

const struct hutch_strings words_default_shell = {(const char *const[]){"/bin/sh", "-c"}, 2};

struct hutch_strings words_command(struct arena *arena, struct hutch_strings shell,
                                   const char *text)
{
    struct hutch_strings words = shell;

    if (!words_from_json(arena, text, &words))
        arena_append(arena, &words, text);
    return words;
}

/* Patterns. */

static bool matches(const char *pattern, const char *text, size_t size)
{
    auto_free char *part = mem_check(strndup(text, size));

    return fnmatch(pattern, part, 0) == 0;
}

/* `end` is # for the front, or % for the back. */
static void strip(struct buf *out, const char *value, const char *pattern, char end, bool longest)
{
    size_t size = strlen(value);

    for (size_t i = 0; i <= size; i++) {
        size_t cut = longest ? size - i : i;

        if (matches(pattern, end == '#' ? value : value + size - cut, cut)) {
            buf_append(out, end == '#' ? value + cut : value, size - cut);
            return;
        }
    }
    buf_append(out, value, size);
}

static void replace(struct buf *out, const char *value, const char *pattern, const char *with,
                    bool all)
{
    while (*value && out->size <= WORD_SIZE_MAX) {
        size_t size = strlen(value);

        while (size > 0 && !matches(pattern, value, size))
            size--;
        if (size == 0) {
            buf_append(out, value++, 1);
            continue;
        }
        buf_printf(out, "%s%s", with, all ? "" : value + size);
        if (!all)
            return;
        value += size;
    }
}

/* Substitution. */

static int scan(struct lexer *lexer, const char *stops, bool pattern, struct buf *out);

static bool skip(struct lexer *lexer, char wanted)
{
    bool found = *lexer->at == wanted;

    lexer->at += found;
    return found;
}

static char *take_name(struct lexer *lexer)
{
    const char *start = lexer->at;
    bool number = isdigit((unsigned char)*start);

    while (number ? isdigit((unsigned char)*lexer->at)
                  : isalnum((unsigned char)*lexer->at) || *lexer->at == '_')
        lexer->at++;
    return mem_check(strndup(start, (size_t)(lexer->at - start)));
}

/* What follows the name in ${NAME...}, up to the closing brace. */
static int modify(struct lexer *lexer, const char *name, struct buf *out)
{
    const char *value = pairs_get(lexer->variables, name);
    bool colon = skip(lexer, ':'), set = value && (*value || !colon), twice, is_pattern;
    auto_buf struct buf word = {0}, with = {0};
    char how = *lexer->at;

    if (!how || !strchr(colon ? "-+?" : "-+?#%/", how))
        return builder_refuse(lexer->err, "${%s is followed by no } or known modifier", name);
    lexer->at++;
    is_pattern = strchr("#%/", how);
    twice = is_pattern && skip(lexer, how);
    if (scan(lexer, how == '/' ? "/}" : "}", is_pattern, &word) < 0 ||
        (skip(lexer, '/') && scan(lexer, "}", false, &with) < 0))
        return -1;
    if (!skip(lexer, '}'))
        return builder_refuse(lexer->err, "${%s lacks its }", name);

    if (how == '?' && !set)
        return builder_refuse(lexer->err, "%s: %s", name,
                              word.size ? buf_text(&word) : "it must be set");
    if (how == '/')
        replace(out, value ?: "", buf_text(&word), buf_text(&with), twice);
    else if (is_pattern)
        strip(out, value ?: "", buf_text(&word), how, twice);
    else if (how == '+')
        buf_printf(out, "%s", set ? buf_text(&word) : "");
    else
        buf_printf(out, "%s", set ? value : buf_text(&word));
    return 0;
}

/* After a dollar sign. */
static int substitute(struct lexer *lexer, struct buf *out)
{
    bool braced = skip(lexer, '{');
    auto_free char *name = take_name(lexer);
    int result;

    if (braced && !*name)
        return builder_refuse(lexer->err, "${ is not followed by a name");
    if (!braced || skip(lexer, '}')) {
        buf_printf(out, "%s", *name ? pairs_get(lexer->variables, name) ?: "" : "$");
        return 0;
    }
    if (lexer->depth == NESTING_MAX)
        return builder_refuse(lexer->err, "${ is nested over %d deep", NESTING_MAX);
    lexer->depth++;
    result = modify(lexer, name, out);
    lexer->depth--;
    return result;
}

/* Goes up to the end, or to one of `stops` that is not quoted. A `pattern` keeps its escapes. */
static int scan(struct lexer *lexer, const char *stops, bool pattern, struct buf *out)
{
    char quote = 0;

    while (*lexer->at && (quote || !strchr(stops, *lexer->at)) && out->size <= WORD_SIZE_MAX) {
        char next = *lexer->at++;

        if (next == quote || (!quote && (next == '"' || next == '\''))) {
            quote = (char)(quote ? 0 : next);
        } else if (next == '$' && quote != '\'') {
            if (substitute(lexer, out) < 0)
                return -1;
        } else if (next == lexer->escape && !quote) {
            buf_append(out, "\\", pattern);
            if (*lexer->at)
                buf_append(out, lexer->at++, 1);
        } else if (next == lexer->escape && quote == '"' &&
                   (*lexer->at == '"' || *lexer->at == '$' || *lexer->at == next)) {
            buf_append(out, lexer->at++, 1);
        } else {
            buf_append(out, &next, 1);
        }
    }
    if (out->size > WORD_SIZE_MAX)
        return builder_refuse(lexer->err, "a word grows to 128 KiB or more");
    return quote ? builder_refuse(lexer->err, "a %c is not closed", quote) : 0;
}

const char *words_expand(struct arena *arena, const char *text, char escape,
                         struct hutch_pairs variables, struct error *err)
{
    struct lexer lexer = {text, escape, variables, .err = err};
    auto_buf struct buf out = {0};

    return scan(&lexer, "", false, &out) < 0 ? NULL : arena_printf(arena, "%s", buf_text(&out));
}

char *words_trim(char *text)
{
    size_t size = strlen(text);

    while (size > 0 && strchr(BLANKS, text[size - 1]))
        text[--size] = '\0';
    return text + strspn(text, BLANKS);
}

const char *words_path(struct arena *arena, const char *from, const char *path)
{
    auto_free char *whole = mem_printf("%s/%s", path[0] == '/' ? "" : from, path);
    auto_buf struct buf clean = {0};

    for (char *rest = whole, *name; (name = strsep(&rest, "/"));) {
        if (text_equal(name, "..")) {
            while (clean.size > 0 && clean.data[--clean.size] != '/')
                continue;
        } else if (*name && !text_equal(name, ".")) {
            buf_printf(&clean, "/%s", name);
        }
    }
    return arena_printf(arena, "%s", clean.size ? buf_text(&clean) : "/");
}
