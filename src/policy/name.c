#include "policy/name.h"

#include "base/text.h"

#include <idn2.h>

#define LABEL_MAX 63
#define DIGITS "0123456789"
#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyz" DIGITS "-_"

/* As inet_aton() and browsers see it: they take 0x7f.1 and 2130706433 for addresses. */
static bool is_number(const char *label)
{
    if (text_starts(label, "0x"))
        return !label[2 + strspn(label + 2, DIGITS "abcdef")];
    return !label[strspn(label, DIGITS)];
}

/* Returns what is wrong with the text, or NULL. */
static const char *normalize(const char *text, size_t size, char name[NAME_SIZE])
{
    if (size > 0 && text[size - 1] == '.')
        size--;
    if (size == 0)
        return "the name is missing";
    if (size >= NAME_SIZE)
        return "a name has at most 253 characters";
    for (size_t i = 0; i < size; i++)
        name[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
    name[size] = '\0';

    for (const char *label = name;;) {
        size_t length = strspn(label, LABEL_CHARACTERS);
        bool last = label + length == name + size;

        if (!last && label[length] != '.')
            return "a name has only letters, digits, '-', '_' and dots";
        if (length == 0)
            return "the name has a dot too many";
        if (length > LABEL_MAX)
            return "a name has at most 63 characters between dots";
        if (last)
            return is_number(label) ? "a name cannot end in a number, and an address is written "
                                      "like 198.51.100.7"
                                    : NULL;
        label += length + 1;
    }
}

bool name_normalize(const char *text, size_t size, char name[NAME_SIZE])
{
    return normalize(text, size, name) == NULL;
}

static bool is_ascii(const char *text)
{
    while (*text && (unsigned char)*text < 0x80)
        text++;
    return !*text;
}

int name_parse(const char *text, char name[NAME_SIZE], struct error *err)
{
    auto_free char *encoded = NULL;
    const char *fault;

    if (!is_ascii(text)) {
        int status = idn2_to_ascii_8z(text, &encoded, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);

        if (status != IDN2_OK)
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                             "it is not a valid international name (%s); write its xn-- form",
                             idn2_strerror(status));
        text = encoded;
    }
    fault = normalize(text, strlen(text), name);
    return fault ? error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s", fault) : 0;
}

bool name_matches(const char *pattern, const char *name)
{
    size_t size, suffix_size;

    if (pattern[0] != '*')
        return strcmp(pattern, name) == 0;
    size = strlen(name);
    suffix_size = strlen(pattern + 1);
    return size > suffix_size && strcmp(name + size - suffix_size, pattern + 1) == 0;
}
