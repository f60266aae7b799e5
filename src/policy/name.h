/* Host names. A canonical one is lowercase ASCII, with no final dot, and is not an address. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

#define NAME_SIZE 254

/*
 * For a name from the wire: a DNS question, an SNI or a Host. It changes case and drops one final
 * dot. It fails unless every label is 1 to 63 letters, digits, '-' and '_', and the last is not a
 * number.
 */
bool name_normalize(const char *text, size_t size, char name[NAME_SIZE]);

/* For a name that a person wrote, which may be international. */
int name_parse(const char *text, char name[NAME_SIZE], struct error *err);

/* `pattern` is a name, "*.NAME" for anything below that, or "*". */
bool name_matches(const char *pattern, const char *name);
