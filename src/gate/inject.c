#include "gate/inject.h"

#include "secret/binding.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <string.h>

#define BASIC "Basic "

void inject_template(const char *template, const char *value, struct buf *out)
{
    const char *text = strchr(template, ' ') + 1, *slot = strstr(text, BINDING_SLOT);

    buf_printf(out, "%.*s%s%s", (int)(slot - text), text, value, slot + strlen(BINDING_SLOT));
}

static bool replace(const void *text, size_t size, struct swap swap, struct buf *out)
{
    const char *start = text, *at = memmem(text, size, swap.placeholder, strlen(swap.placeholder));
    const char *rest;

    if (!at)
        return false;
    rest = at + strlen(swap.placeholder);
    buf_append(out, start, (size_t)(at - start));
    buf_append(out, swap.value, strlen(swap.value));
    buf_append(out, rest, (size_t)(start + size - rest));
    return true;
}

const char *inject_find_basic(const char *text)
{
    if (strncasecmp(text, BASIC, strlen(BASIC)) != 0)
        return NULL;
    text += strlen(BASIC);
    return text + strspn(text, " ");
}

/* Its padding may be missing. */
static bool decode_base64(const char *digits, struct buf *plain)
{
    auto_buf struct buf padded = {.wipes = true};
    size_t count = strcspn(digits, "=");

    if (count % 4 == 1 || digits[count + strspn(digits + count, "=")])
        return false;
    buf_printf(&padded, "%.*s%.*s", (int)count, digits, (int)(-count % 4), "AAA");
    if (EVP_DecodeBlock(buf_reserve(plain, padded.size + 1), padded.data, (int)padded.size) !=
        (int)(padded.size / 4 * 3))
        return false;
    plain->size = count * 6 / 8;
    return true;
}

bool inject_header(const char *text, struct swap swap, struct buf *out)
{
    auto_buf struct buf theirs = {.wipes = true}, ours = {.wipes = true};
    const char *digits = inject_find_basic(text);

    if (replace(text, strlen(text), swap, out))
        return true;
    if (!digits || !decode_base64(digits, &theirs) ||
        !replace(theirs.data, theirs.size, swap, &ours))
        return false;
    buf_append(out, text, (size_t)(digits - text));
    out->size +=
        (size_t)EVP_EncodeBlock(buf_reserve(out, 2 * ours.size + 4), ours.data, (int)ours.size);
    return true;
}

void inject_percent_encode(const char *text, struct buf *out)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (isalnum(*at) || strchr("-._~", *at))
            buf_append(out, at, 1);
        else
            buf_printf(out, "%%%02X", *at);
    }
}

bool inject_query(const char *target, const char *parameter, struct swap swap, struct buf *out)
{
    size_t name_size = strlen(parameter);

    for (const char *at = strchr(target, '?'); at; at = strchr(at, '&')) {
        const char *found;

        at++;
        if (strncmp(at, parameter, name_size) != 0 || at[name_size] != '=')
            continue;
        /* Some servers begin another parameter at a semicolon. */
        found = memmem(at, strcspn(at, "&;#"), swap.placeholder, strlen(swap.placeholder));
        if (!found)
            continue;
        buf_append(out, target, (size_t)(found - target));
        inject_percent_encode(swap.value, out);
        buf_printf(out, "%s", found + strlen(swap.placeholder));
        return true;
    }
    return false;
}
