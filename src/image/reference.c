#include "image/reference.h"

#include "base/text.h"

#include <stdio.h>

#define DIGITS "0123456789"
#define LOWER DIGITS "abcdefghijklmnopqrstuvwxyz"
#define ALNUM LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool is_all(const char *text, const char *allowed)
{
    return text[0] && text[strspn(text, allowed)] == '\0';
}

static bool is_id(const char *text)
{
    return is_all(text, DIGITS "abcdef") && strlen(text) >= REFERENCE_ID_MIN &&
           strlen(text) < DIGEST_SIZE;
}

/* Returns the size of the host and port at the start, or 0. As in Docker, `a/b` has none. */
static size_t measure_host(const char *text)
{
    size_t size =
        text[0] == '[' ? 1 + strspn(text + 1, DIGITS "abcdef:") : strspn(text, ALNUM ".-");

    if (text[0] == '[' ? text[size++] != ']' : !strspn(text, ALNUM))
        return 0;
    if (text[size] == ':' && strspn(text + size + 1, DIGITS) > 0)
        size += 1 + strspn(text + size + 1, DIGITS);
    if (text[size] != '/' || (strcspn(text, ".:") > size && !text_starts(text, "localhost/")))
        return 0;
    return size;
}

/* Words, joined by a slash or by punctuation. */
static bool is_path(const char *text)
{
    for (size_t word; (word = strspn(text, LOWER)) > 0;) {
        text += word;
        if (*text == '\0')
            return true;
        text += *text == '/' || *text == '.' ? 1 : strspn(text, "_-");
    }
    return false;
}

/* Takes `text` apart from its end. Returns what is wrong with it, or NULL. */
static const char *split(char *text, struct reference *reference)
{
    char *digest = strchr(text, '@'), *path, *tag;

    if (digest) {
        if (!text_starts(digest + 1, DIGEST_PREFIX) ||
            !digest_is_valid(digest + sizeof DIGEST_PREFIX))
            return "a digest is sha256: and 64 hexadecimal digits";
        memcpy(reference->digest, digest + sizeof DIGEST_PREFIX, DIGEST_SIZE);
        *digest = '\0';
    }
    reference->host_size = measure_host(text);
    path = text + (reference->host_size ? reference->host_size + 1 : 0);
    tag = strchr(path, ':');
    if (tag) {
        *tag++ = '\0';
        if (!is_all(tag, ALNUM "_.-") || strchr(".-", *tag) || strlen(tag) >= sizeof reference->tag)
            return "a tag is up to 128 letters, digits, '_', '.' and '-'";
        snprintf(reference->tag, sizeof reference->tag, "%s", tag);
    }
    if (!is_path(path) || strlen(text) >= sizeof reference->repository)
        return "expected [HOST[:PORT]/]PATH[:TAG], with a path in lower case, of up to 255 bytes";
    snprintf(reference->repository, sizeof reference->repository, "%s", text);
    return NULL;
}

int reference_parse(const char *text, struct reference *reference, struct error *err)
{
    char *name = reference->name, copy[REFERENCE_MAX + 1];
    const char *fault;

    *reference = (struct reference){0};
    snprintf(copy, sizeof copy, "%s", text);
    if (text_starts(text, DIGEST_PREFIX)) {
        text += strlen(DIGEST_PREFIX);
        fault = is_id(text) ? NULL : "an id is sha256: and 12 to 64 hexadecimal digits";
        snprintf(reference->id, sizeof reference->id, "%s", text);
        return fault ? error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%.200s': %s", copy, fault) : 0;
    }
    fault = split(copy, reference);
    if (fault)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%.200s' is not an image's name: %s",
                         text, fault);

    if (is_id(text))
        snprintf(reference->id, sizeof reference->id, "%s", text);
    if (reference->digest[0])
        snprintf(name, sizeof reference->name, "%s@" DIGEST_PREFIX "%s", copy, reference->digest);
    else
        snprintf(name, sizeof reference->name, "%s",
                 text_equal(reference->tag, "latest") ? copy : text);
    return 0;
}

int reference_parse_name(const char *text, struct reference *reference, struct error *err)
{
    if (reference_parse(text, reference, err) < 0)
        return -1;
    if (reference->id[0] || is_id(reference->name))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "'%s' would be taken for an id, so it cannot be a name", text);
    return 0;
}

bool reference_equal(const char *a, const char *b)
{
    struct reference one, other;
    struct error err;

    return text_equal(a, b) ||
           (reference_parse(a, &one, &err) == 0 && reference_parse(b, &other, &err) == 0 &&
            (one.id[0] ? text_equal(one.id, other.id) : text_equal(one.name, other.name)));
}
