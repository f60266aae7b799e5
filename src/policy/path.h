/* URL paths, as far as a rule has to understand them. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/*
 * Returns the path of an origin-form target, without its query, in the form that prefixes are
 * compared in; or NULL if servers could disagree on what it names. Release it with free().
 */
char *path_normalize(const char *target);

/* Whether a normalised path is at or below a normalised prefix, by whole segments. */
bool path_is_under(const char *path, const char *prefix);

/*
 * Whether some server could read it as being so: one that ignores case, merges slashes, drops
 * ";parameters" or decodes twice. This is the test for a prefix that denies.
 */
bool path_may_be_under(const char *path, const char *prefix);

/* Normalises a prefix that a person wrote, or says what is wrong with it. Release with free(). */
char *path_parse_prefix(const char *text, struct error *err);
