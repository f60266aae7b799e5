#include "base/text.h"

#include <ctype.h>

#define SPELLING_MAX 64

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

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* How many letters must be added, dropped, replaced or swapped with their neighbour. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    uint8_t cost[SPELLING_MAX + 1][SPELLING_MAX + 1];

    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            size_t least = i + j;

            if (i > 0 && j > 0) {
                least = MIN(cost[i - 1][j], cost[i][j - 1]) + 1U;
                least = MIN(least, cost[i - 1][j - 1] + (size_t)!same_letter(a[i - 1], b[j - 1]));
            }
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                least = MIN(least, cost[i - 2][j - 2] + 1U);
            cost[i][j] = (uint8_t)least;
        }
    }
    return cost[a_size][b_size];
}

bool text_offer(struct nearest *nearest, const char *candidate)
{
    const char *word = nearest->word;
    size_t word_size = strlen(word), size = strlen(candidate), distance;
    bool is_part;

    if (MAX(word_size, size) > SPELLING_MAX)
        return false;
    distance = edit_distance(word, word_size, candidate, size);
    is_part =
        MIN(word_size, size) >= 3 && (strcasestr(word, candidate) || strcasestr(candidate, word));
    if (distance > (MAX(word_size, size) + 1) / 3 && !is_part)
        return false;
    if (nearest->best && distance >= nearest->distance)
        return false;
    nearest->best = candidate;
    nearest->distance = distance;
    return true;
}
