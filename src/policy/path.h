/* URL paths, as far as a rule has to understand them. */
#pragma once

#include <stdbool.h>

/*
 * Returns the path of an origin-form target, without its query, in the form that prefixes are
 * compared in; or NULL if servers could disagree on what it names. Release it with free().
 */
char *path_normalize(const char *target);

/* Whether a normalised path is at or below a normalised prefix, by whole segments. */
bool path_is_under(const char *path, const char *prefix);
