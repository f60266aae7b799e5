#include "gateway/http/multipart.h"

#include "base/mem.h"
#include "base/text.h"

#include <stdio.h>

#define malformed(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

/* Browsers write a quote and line ends as percent signs do, and others write a backslash. */
static const char *unquote(const char *at, struct buf *value)
{
    static const struct {
        const char *written;
        char meant;
    } escapes[] = {{"\\\\", '\\'}, {"\\\"", '"'}, {"%22", '"'}, {"%0A", '\n'}, {"%0D", '\r'}};

    while (*at && *at != '"') {
        size_t i = 0;

        while (i < ARRAY_SIZE(escapes) && !text_starts(at, escapes[i].written))
            i++;
        buf_append(value, i < ARRAY_SIZE(escapes) ? &escapes[i].meant : at, 1);
        at += i < ARRAY_SIZE(escapes) ? strlen(escapes[i].written) : 1;
    }
    return *at ? at + 1 : NULL;
}

/* From a header's value such as `form-data; name="file"`. The caller frees it; it may be NULL. */
static char *parameter(const char *at, const char *name)
{
    while (at && (at = strchr(at, ';'))) {
        const char *key = at + 1 + strspn(at + 1, " \t");
        size_t key_size = strcspn(key, "=;");
        auto_buf struct buf value = {0};

        at = key + key_size;
        if (at[0] != '=')
            continue;
        if (at[1] == '"')
            at = unquote(at + 2, &value);
        else
            buf_append(&value, at + 1, strcspn(at + 1, "; \t"));
        if (at && key_size == strlen(name) && strncasecmp(key, name, key_size) == 0)
            return mem_strdup(buf_text(&value));
    }
    return NULL;
}

int multipart_init(struct multipart *multipart, const char *content_type, struct error *err)
{
    auto_free char *boundary = parameter(content_type, "boundary");

    if (!boundary || !boundary[0] || strlen(boundary) > MULTIPART_BOUNDARY_MAX)
        return malformed(err, "the Content-Type needs a boundary of 1 to %d bytes",
                         MULTIPART_BOUNDARY_MAX);
    *multipart = (struct multipart){0};
    snprintf(multipart->delimiter, sizeof multipart->delimiter, "\r\n--%s", boundary);
    return 0;
}

static char *find_filename(const char *head, size_t size)
{
    auto_free char *lines = mem_check(strndup(head, size));

    for (char *rest = lines, *line; (line = strtok_r(NULL, "\r\n", &rest));) {
        if (strncasecmp(line, "Content-Disposition:", strlen("Content-Disposition:")) == 0)
            return parameter(line, "filename");
    }
    return NULL;
}

ssize_t multipart_open(struct multipart *multipart, const struct buf *in, char **filename,
                       struct error *err)
{
    const char *delimiter = multipart->delimiter + (multipart->has_begun ? 0 : strlen("\r\n"));
    const char *start = (const char *)in->data, *head, *end;
    size_t size = strlen(delimiter);

    if (in->size < size + 2)
        return 0;
    head = start + size;
    if (memcmp(start, delimiter, size) != 0 ||
        (memcmp(head, "--", 2) != 0 && memcmp(head, "\r\n", 2) != 0))
        return malformed(err, "a part does not begin with the boundary");
    if (head[0] == '-') {
        multipart->has_ended = true;
        return (ssize_t)size + 2;
    }

    end = memmem(head, MIN(in->size - size, MULTIPART_HEAD_MAX), "\r\n\r\n", 4);
    if (!end && in->size - size >= MULTIPART_HEAD_MAX)
        return malformed(err, "a part's head is over %llu KiB", MULTIPART_HEAD_MAX / KiB);
    if (!end)
        return 0;
    *filename = find_filename(head, (size_t)(end - head));
    if (!*filename)
        return malformed(err, "a part is not a file: it has no filename");
    multipart->has_begun = true;
    return end + 4 - start;
}

size_t multipart_data(const struct multipart *multipart, const struct buf *in, bool *is_last)
{
    size_t size = strlen(multipart->delimiter);
    const uint8_t *end = in->size ? memmem(in->data, in->size, multipart->delimiter, size) : NULL;

    *is_last = end != NULL;
    return end ? (size_t)(end - in->data) : in->size - MIN(in->size, size - 1);
}
