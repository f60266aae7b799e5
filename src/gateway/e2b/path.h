/* Paths and files as envd has them. */
#pragma once

#include "gateway/fields.h"

#define FILES_KEYS "path", "username", "signature", "signature_expiration"

/*
 * Makes a path absolute and plain, from the user's home, and goes on, perhaps before this returns.
 * The result lasts as long as the errand. NULL is the home itself.
 */
void path_resolve(struct errand *errand, const char *path,
                  void (*then)(struct errand *errand, const char *path));

/* The same for the `path` of a message that has no other member. */
void path_read(struct errand *errand, void (*then)(struct errand *errand, const char *path));

/* Asks about the file itself, or with `follow` about what it leads to. */
void path_stat(struct errand *errand, const char *path, bool follow, hutch_file_stat_fn *done);

json_t *path_describe(const char *path, const struct hutch_file *file);
