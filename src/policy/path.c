/*
 * We do not know how a server reads a path, so each one gets two readings.
 *
 * The strict one only evens out %-escapes. What begins with a prefix there does so for every
 * server, provided that nothing later climbs out; so this is the reading for a prefix that allows.
 *
 * The loose one does all that any server does: it decodes again and again, takes '\' for '/', and
 * drops parameters, empty segments, case and trailing dots. It is the reading for a prefix that
 * denies. A path that has ".." even there is not resolved but given up on, since servers differ in
 * what that removes, and some remove nothing.
 */
#include "policy/path.h"

#include "base/mem.h"
#include "base/text.h"

#include <ctype.h>

#define DECODINGS_MAX 3
#define HEX_DIGITS "0123456789abcdefABCDEF"

/* These mean the same with an escape and without. */
#define PLAIN "-._~!$&'()*,=:@"
/* These do not, so they stay as they were written. */
#define DELIMITERS "/;+"
/* After a decoding, each of these ends the name in a segment for some server. */
#define NAME_ENDS ";?#"

static bool is_in(const char *set, int c)
{
    return c != '\0' && strchr(set, c);
}

/* The byte that "%XX" stands for, or -1. */
static int escape_at(const char *text)
{
    if (text[0] != '%' || !is_in(HEX_DIGITS, text[1]) || !is_in(HEX_DIGITS, text[2]))
        return -1;
    return (int)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
}

/* Decodes in place until nothing changes. It fails at a control character, or if that is long. */
static bool decode_fully(char *text)
{
    for (int round = 0; round <= DECODINGS_MAX; round++) {
        const char *from = text;
        char *to = text;

        while (*from) {
            int escaped = escape_at(from), c = escaped < 0 ? (unsigned char)*from : escaped;

            if (c < ' ' || c == 0x7f)
                return false;
            *to++ = (char)c;
            from += escaped < 0 ? 1 : 3;
        }
        if (to == from)
            return true;
        *to = '\0';
    }
    return false;
}

/* Overlong UTF-8, IIS's %uXXXX, and what Unicode's compatibility mapping makes '.', '/' or '\'. */
static bool has_disguise(const char *text)
{
    static const char *const lookalikes[] = {"\u2024", "\u2025", "\ufe30", "\ufe52",
                                             "\ufe68", "\uff0e", "\uff0f", "\uff3c"};

    for (size_t i = 0; i < ARRAY_SIZE(lookalikes); i++)
        if (strstr(text, lookalikes[i]))
            return true;
    for (const char *at = text; (at = strchr(at, '%')); at++)
        if (is_in("uU", at[1]) && strspn(at + 2, HEX_DIGITS) >= 4)
            return true;
    return !text_is_utf8(text, strlen(text));
}

static bool append_loose_name(struct buf *out, const char *name)
{
    size_t size = strcspn(name, NAME_ENDS), dots = 0;

    while (size > 0 && is_in(". ", name[size - 1]))
        dots += name[--size] == '.';
    if (size == 0)
        return dots < 2;
    buf_append(out, "/", 1);
    for (size_t i = 0; i < size; i++)
        buf_append(out, &(char){(char)(name[i] == '+' ? ' ' : tolower((unsigned char)name[i]))}, 1);
    return true;
}

/* Decoding may turn one segment into several. */
static bool append_loose_segment(struct buf *out, char *segment, bool first)
{
    if (!decode_fully(segment) || has_disguise(segment))
        return false;
    /* To a URL parser, "//a/b" is the path /b on the host a. */
    if (first && is_in("/\\", segment[0]))
        return false;
    /* Where the parameter in "a;b%2Fc" ends depends on what is done first. */
    if (strpbrk(segment + strcspn(segment, NAME_ENDS), "/\\"))
        return false;
    while (segment)
        if (!append_loose_name(out, strsep(&segment, "/\\")))
            return false;
    return true;
}

static bool read_loosely(struct buf *out, const char *path)
{
    auto_free char *copy = mem_strdup(path);
    char *rest = copy + 1;

    if (path[0] != '/' || path[1] == '/')
        return false;
    for (bool first = true; rest; first = false)
        if (!append_loose_segment(out, strsep(&rest, "/"), first))
            return false;
    return true;
}

static bool read_strictly(struct buf *out, const char *target)
{
    while (*target && *target != '?') {
        int escaped = escape_at(target), c = escaped < 0 ? (unsigned char)*target : escaped;

        if (escaped < 0 && is_in("%#", c))
            return false;
        if ((c < 0x80 && isalnum(c)) || is_in(PLAIN, c) || (escaped < 0 && is_in(DELIMITERS, c)))
            buf_append(out, &(char){(char)c}, 1);
        else
            buf_printf(out, "%%%02X", (unsigned)c);
        target += escaped < 0 ? 1 : 3;
    }
    return true;
}

char *path_normalize(const char *target)
{
    auto_buf struct buf strict = {0}, loose = {0};

    if (!read_strictly(&strict, target) || !read_loosely(&loose, buf_text(&strict)))
        return NULL;
    return mem_strdup(buf_text(&strict));
}

bool path_is_under(const char *path, const char *prefix)
{
    size_t size = strlen(prefix);

    if (size > 0 && prefix[size - 1] == '/')
        size--;
    return strncmp(path, prefix, size) == 0 && (path[size] == '\0' || path[size] == '/');
}

bool path_may_be_under(const char *path, const char *prefix)
{
    auto_buf struct buf loose_path = {0}, loose_prefix = {0};

    return !read_loosely(&loose_path, path) || !read_loosely(&loose_prefix, prefix) ||
           path_is_under(buf_text(&loose_path), buf_text(&loose_prefix));
}

static const char *prefix_fault(const char *text, const char *prefix)
{
    if (text[0] != '/')
        return "a path begins with '/'";
    if (strchr(text, '?'))
        return "a query cannot be matched; leave out the '?' and what follows";
    if (strchr(text, '#'))
        return "a fragment is never sent; leave out the '#' and what follows";
    if (strchr(prefix ?: text, '*'))
        return "a path has no wildcards, and covers all that is below it; end it before the '*'";
    if (!prefix || strstr(prefix, "//") || strstr(prefix, "/./") || strchr(prefix, ';') ||
        strstr(prefix, "%5C") || text_equal(strrchr(prefix, '/'), "/."))
        return "servers disagree on what that path names; write it without '.' and '..' segments, "
               "'//', ';', '\\', control characters and stray '%'";
    return NULL;
}

char *path_parse_prefix(const char *text, struct error *err)
{
    auto_free char *prefix = path_normalize(text);
    const char *fault = prefix_fault(text, prefix);

    if (fault) {
        error_format(err, HUTCH_ERR_INVALID_ARGUMENT, 0, "%s", fault);
        return NULL;
    }
    return take_ptr(prefix);
}
