#include "builder/dockerfile.h"

#include "base/mem.h"
#include "base/text.h"

#include <ctype.h>

struct reader {
    char *rest;
    unsigned line;
};

static char *next_line(struct reader *reader)
{
    char *line = strsep(&reader->rest, "\n");
    size_t size = line ? strlen(line) : 0;

    while (size > 0 && line[size - 1] == '\r')
        line[--size] = '\0';
    reader->line += line != NULL;
    return line;
}

/* Returns 1 for a parser directive, and 0 for any other line. */
static int read_directive(const char *line, struct dockerfile *file, struct error *err)
{
    auto_free char *copy = mem_strdup(line);
    char *value = words_trim(copy), *name = strsep(&value, "=");

    if (name[0] != '#' || !value)
        return 0;
    name = words_trim(name + 1);
    value = words_trim(value);
    if (strcasecmp(name, "escape") != 0)
        return strcasecmp(name, "syntax") == 0 || strcasecmp(name, "check") == 0;
    if (!text_equal(value, "\\") && !text_equal(value, "`"))
        return builder_refuse(err, "the escape character must be \\ or `");
    file->escape = value[0];
    return 1;
}

/* Returns whether the instruction goes on in the next line. */
static bool join(struct buf *text, const char *line, char escape)
{
    size_t size = strlen(line), end = size;
    bool goes_on;

    while (end > 0 && (line[end - 1] == ' ' || line[end - 1] == '\t'))
        end--;
    goes_on = end > 0 && line[end - 1] == escape && (end == 1 || line[end - 2] != escape);
    buf_append(text, line, goes_on ? end - 1 : size);
    return goes_on;
}

static const char *squeeze(struct arena *arena, const char *text)
{
    char *copy = arena_printf(arena, "%s", text), *end = copy;

    for (; *text; text++) {
        if (!strchr(BLANKS, *text))
            *end++ = *text;
        else if (!strchr(BLANKS, text[1]))
            *end++ = ' ';
    }
    *end = '\0';
    return copy;
}

static int add(struct arena *arena, struct dockerfile *file, unsigned line, struct buf *joined,
               struct error *err)
{
    const char *text = words_trim(arena_printf(arena, "%s", buf_text(joined)));
    char *keyword = arena_printf(arena, "%.*s", (int)strcspn(text, BLANKS), text);
    struct instruction instruction = {line, squeeze(arena, text), keyword,
                                      .rest = text + strlen(keyword)};

    buf_fini(joined);
    if (!*text)
        return 0;
    if (!text_is_utf8(text, strlen(text)))
        return builder_refuse(err, "line %u: it is not UTF-8", line);
    if (file->count == DOCKERFILE_INSTRUCTIONS_MAX)
        return builder_refuse(err, "line %u: there are over %d instructions", line,
                              DOCKERFILE_INSTRUCTIONS_MAX);
    for (char *letter = keyword; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    while (text_starts(instruction.rest += strspn(instruction.rest, BLANKS), "--") &&
           instruction.flags.count < WORDS_MAX) {
        size_t size = words_span(instruction.rest, file->escape);

        arena_append(arena, &instruction.flags,
                     arena_printf(arena, "%.*s", (int)size, instruction.rest));
        instruction.rest += size;
    }
    file->instructions[file->count++] = instruction;
    return 0;
}

int dockerfile_parse(struct arena *arena, const void *data, size_t size, struct dockerfile *file,
                     struct error *err)
{
    auto_free char *copy = mem_check(strndup(data, size));
    struct reader reader = {copy};
    auto_buf struct buf joined = {0};
    unsigned first = 0; /* of an instruction that goes on */
    int in_directives = 1;

    *file = (struct dockerfile){'\\', arena_keep(arena, mem_zalloc(DOCKERFILE_INSTRUCTIONS_MAX *
                                                                   sizeof(struct instruction)))};
    if (strlen(copy) != size)
        return builder_refuse(err, "it has a zero byte; if it is UTF-16, save it as UTF-8");
    if (text_starts(copy, BYTE_ORDER_MARK))
        reader.rest += strlen(BYTE_ORDER_MARK);

    for (const char *line; (line = next_line(&reader));) {
        char start = line[strspn(line, BLANKS)];

        if (strchr(line, '\r'))
            return builder_refuse(err, "line %u: a lone CR; lines must end with LF or CR LF",
                                  reader.line);
        if (in_directives && (in_directives = read_directive(line, file, err)) < 0)
            return error_wrap(err, "line %u", reader.line);
        if (!start || start == '#')
            continue;
        first = first ?: reader.line;
        if (join(&joined, line, file->escape))
            continue;
        if (add(arena, file, first, &joined, err) < 0)
            return -1;
        first = 0;
    }
    return add(arena, file, first, &joined, err);
}
