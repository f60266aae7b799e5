/* Handling text that someone else wrote. */
#pragma once

#include "base/buf.h"

#include <stdbool.h>
#include <string.h>

static inline bool text_equal(const char *a, const char *b)
{
    return a == b || (a && b && strcmp(a, b) == 0);
}

static inline bool text_starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_is_utf8(const void *data, size_t size);

/* Letters, digits, '_', '.' and '-', starting with a letter or digit: safe as a file name. */
bool text_is_name(const char *text);

/* Replaces, in place, each byte that is not part of valid UTF-8 with '?'. */
void text_repair(char *text);

/*
 * Appends `data` in a form that cannot drive a terminal or forge a line: control characters and
 * broken UTF-8 become \xNN. The ASCII characters in `spare` pass as they are, and those in `quote`
 * get a backslash.
 */
void text_escape(struct buf *out, const void *data, size_t size, const char *spare,
                 const char *quote);

/*
 * Finds what a misspelt word was meant to be. Set `word`, and offer each right one in turn. `best`
 * stays NULL unless one is near enough to suggest.
 */
struct nearest {
    const char *word, *best;
    size_t distance;
};

/* Returns whether the candidate, which is not copied, is the best so far. */
bool text_offer(struct nearest *nearest, const char *candidate);
