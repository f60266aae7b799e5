/*
 * Writes a secret's value into one header or one target. Each of these appends the new text to
 * `out`, which should be one that wipes. Only the first placeholder in a text is replaced, so a
 * guest cannot make a request much larger than it was.
 */
#pragma once

#include "base/buf.h"

struct swap {
    const char *placeholder, *value;
};

/* From a binding's "Name: text {}", the header's value. */
void inject_template(const char *template, const char *value, struct buf *out);

/* These two return false, and append nothing, if the placeholder is not there. */

/* Looks inside Basic credentials too. */
bool inject_header(const char *text, struct swap swap, struct buf *out);

/* The value is percent-encoded. */
bool inject_query(const char *target, const char *parameter, struct swap swap, struct buf *out);

/* A value as inject_query() writes it. */
void inject_percent_encode(const char *text, struct buf *out);

/* The base64 of Basic credentials; or NULL, if the header's value is something else. */
const char *inject_find_basic(const char *text);
