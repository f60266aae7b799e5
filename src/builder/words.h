/* A Dockerfile's quoting and substitution: those of a shell, without commands or field splitting.
 */
#pragma once

#include "base/error.h"
#include "builder/arena.h"

#define WORDS_MAX 1024
#define BLANKS " \t\v\f\r"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

#define builder_refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

/* The length of the word that `text` starts with: up to a blank that is not quoted or escaped. */
size_t words_span(const char *text, char escape);

/* Splits at such blanks, and leaves the quotes in. */
int words_split(struct arena *arena, const char *text, char escape, struct hutch_strings *words,
                struct error *err);

/* Returns whether the text is a JSON array of strings, and if so gives those. */
bool words_from_json(struct arena *arena, const char *text, struct hutch_strings *words);

extern const struct hutch_strings words_default_shell;

/* A command as RUN takes it: a JSON array, or else a line for the shell. */
struct hutch_strings words_command(struct arena *arena, struct hutch_strings shell,
                                   const char *text);

/* Removes quotes and substitutes variables. Returns NULL on failure. */
const char *words_expand(struct arena *arena, const char *text, char escape,
                         struct hutch_pairs variables, struct error *err);

/* Drops the blanks at both ends, in place. */
char *words_trim(char *text);

/* The absolute form of `path` as seen from the folder `from`, without `.`, `..` or spare slashes.
 */
const char *words_path(struct arena *arena, const char *from, const char *path);
