#include "gate/mask.h"

#include "base/mem.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <string.h>

#define MASK_BYTE '*'
#define BASE64_CORE_MIN 4 /* a shorter one would be all over any text */

/* In place of a match's length: the text ends before it is clear whether there is one. */
#define UNDECIDED SIZE_MAX

enum spelling { VERBATIM, PERCENT, JSON, SPELLINGS };

/* Needles. */

static void note_start(struct needles *needles, uint8_t first)
{
    needles->may_start[first] = needles->may_start['%'] = needles->may_start['\\'] = true;
}

void needles_add(struct needles *needles, const char *text, size_t size)
{
    struct buf needle = {.wipes = true};

    for (size_t i = 0; i < needles->count; i++) {
        if (needles->items[i].size == size && memcmp(needles->items[i].data, text, size) == 0)
            return;
    }
    buf_append(&needle, text, size);
    needles->items = mem_resize(needles->items, needles->count + 1, sizeof needle);
    needles->items[needles->count++] = needle;
    note_start(needles, (uint8_t)text[0]);
}

/* Adds the digits that the value alone decides, when `shift` bytes of a group come before it. */
static void add_base64_core(struct needles *needles, const char *value, size_t shift)
{
    auto_buf struct buf plain = {.wipes = true}, digits = {.wipes = true};
    size_t first = (shift * 8 + 5) / 6, end;

    buf_append(&plain, "..", shift);
    buf_append(&plain, value, strlen(value));
    digits.size = (size_t)EVP_EncodeBlock(buf_reserve(&digits, 2 * plain.size + 4), plain.data,
                                          (int)plain.size);
    end = plain.size * 8 / 6;
    if (end >= first + BASE64_CORE_MIN)
        needles_add(needles, (char *)digits.data + first, end - first);
}

void needles_add_value(struct needles *needles, const char *value)
{
    needles_add(needles, value, strlen(value));
    for (size_t shift = 0; shift < 3; shift++)
        add_base64_core(needles, value, shift);
}

void needles_keep(struct needles *needles, size_t count)
{
    while (needles->count > count)
        buf_fini(&needles->items[--needles->count]);
    if (needles->count == 0)
        free(take_ptr(needles->items));
    memset(needles->may_start, 0, sizeof needles->may_start);
    for (size_t i = 0; i < needles->count; i++)
        note_start(needles, needles->items[i].data[0]);
}

/* Matching. Each of these returns the length of the match at `at`, 0 or UNDECIDED. */

static size_t match_hex_escape(const uint8_t *at, size_t left, const char *lead, uint8_t byte)
{
    static const char hex[] = "0123456789abcdef";
    size_t digits_at = strlen(lead), size = digits_at + 2;

    for (size_t i = 0; i < MIN(size, left); i++) {
        if (tolower(at[i]) !=
            (i < digits_at ? lead[i] : hex[i == digits_at ? byte >> 4 : byte & 15]))
            return 0;
    }
    return left < size ? UNDECIDED : size;
}

static size_t match_byte(const uint8_t *at, size_t left, enum spelling spelling, uint8_t byte)
{
    size_t escape = 0;

    if (left == 0)
        return UNDECIDED;
    if (spelling == PERCENT && *at == '%')
        escape = match_hex_escape(at, left, "%", byte);
    else if (spelling == PERCENT && *at == '+')
        escape = byte == ' ';
    else if (spelling == JSON && *at == '\\' && left > 1 && at[1] == byte && strchr("/\"\\", byte))
        escape = 2;
    else if (spelling == JSON && *at == '\\')
        escape = match_hex_escape(at, left, "\\u00", byte);
    return escape ?: *at == byte;
}

static size_t match_needle(const uint8_t *at, size_t left, enum spelling spelling,
                           const struct buf *needle)
{
    size_t length = 0;

    for (size_t i = 0; i < needle->size; i++) {
        size_t more = match_byte(at + length, left - length, spelling, needle->data[i]);

        if (more == 0 || more == UNDECIDED)
            return more;
        length += more;
    }
    return length;
}

/* The longest. Where the text is `whole`, nothing is undecided. */
static size_t match_any(const uint8_t *at, size_t left, bool whole, const struct needles *needles)
{
    size_t longest = 0;

    for (size_t i = 0; i < needles->count; i++) {
        if (*at != needles->items[i].data[0] && *at != '%' && *at != '\\')
            continue;
        for (enum spelling spelling = VERBATIM; spelling < SPELLINGS; spelling++) {
            size_t length = match_needle(at, left, spelling, &needles->items[i]);

            if (length != UNDECIDED || !whole)
                longest = MAX(longest, length);
        }
    }
    return longest;
}

/*
 * Masks as much of the text as can be judged, and returns how much that is. A byte is overwritten
 * only after every match that could begin at it has been tried, so needles may overlap.
 */
static size_t scan(uint8_t *text, size_t size, bool whole, const struct needles *needles,
                   size_t *covered)
{
    size_t at, end = *covered;

    for (at = 0; at < size; at++) {
        if (needles->may_start[text[at]]) {
            size_t length = match_any(text + at, size - at, whole, needles);

            if (length == UNDECIDED)
                break;
            end = MAX(end, at + length);
        }
        if (at < end)
            text[at] = MASK_BYTE;
    }
    *covered = end > at ? end - at : 0;
    return at;
}

/* Streams. */

static void advance(struct mask *mask, const struct needles *needles, const void *data, size_t size,
                    bool whole, struct buf *out)
{
    size_t total = mask->held.size + size, judged;
    uint8_t *text;

    if (total == 0)
        return;
    buf_reserve(out, total);
    buf_append(out, mask->held.data, mask->held.size);
    buf_append(out, data, size);
    text = out->data + out->size - total;
    judged = scan(text, total, whole, needles, &mask->covered);

    mask->held.wipes = true;
    buf_consume(&mask->held, mask->held.size);
    buf_append(&mask->held, text + judged, total - judged);
    explicit_bzero(text + judged, total - judged);
    out->size -= total - judged;
}

void mask_feed(struct mask *mask, const struct needles *needles, const void *data, size_t size,
               struct buf *out)
{
    advance(mask, needles, data, size, false, out);
}

void mask_flush(struct mask *mask, const struct needles *needles, struct buf *out)
{
    advance(mask, needles, NULL, 0, true, out);
}

void mask_fini(struct mask *mask)
{
    buf_fini(&mask->held);
}

void mask_in_place(const struct needles *needles, void *text, size_t size)
{
    scan(text, size, true, needles, &(size_t){0});
}
