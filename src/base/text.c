#include "base/text.h"

#include <ctype.h>

/* The length of the UTF-8 character at `at`, or 0 if there is none. */
static size_t character_size(const uint8_t *at, size_t left)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t size;
    uint32_t point;

    if (at[0] < 0x80)
        return 1;
    if (at[0] < 0xc0 || at[0] >= 0xf8)
        return 0;
    size = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    if (size > left)
        return 0;

    point = at[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (at[i] & 0x3fU);
    }
    if (point < least[size] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
        return 0;
    return size;
}

bool text_is_utf8(const void *data, size_t size)
{
    for (size_t at = 0, step; at < size; at += step) {
        step = character_size((const uint8_t *)data + at, size - at);
        if (step == 0)
            return false;
    }
    return true;
}

bool text_is_name(const char *text)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789_.-";

    return isalnum((unsigned char)text[0]) && text[strspn(text, allowed)] == '\0';
}

void text_repair(char *text)
{
    for (size_t at = 0, size = strlen(text); at < size;) {
        size_t step = character_size((uint8_t *)text + at, size - at);

        if (step == 0)
            text[at++] = '?';
        at += step;
    }
}

static bool is_control(const uint8_t *at, size_t size)
{
    return size == 1 ? at[0] < 0x20 || at[0] == 0x7f : at[0] == 0xc2 && at[1] < 0xa0;
}

void text_escape(struct buf *out, const void *data, size_t size, const char *spare,
                 const char *quote)
{
    for (size_t done = 0, step; done < size; done += step) {
        const uint8_t *at = (const uint8_t *)data + done;

        step = character_size(at, size - done);
        if (step == 0 || (is_control(at, step) && !(*at && strchr(spare, *at)))) {
            buf_printf(out, "\\x%02x", *at);
            step = 1;
            continue;
        }
        if (strchr(quote, *at))
            buf_append(out, "\\", 1);
        buf_append(out, at, step);
    }
}
