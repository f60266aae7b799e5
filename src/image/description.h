/* The small JSON files that say what a kernel or an image is. Each carries its format's version. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Returns a new reference, or NULL: with `err->errnum` set to ENOENT if there is no such file. */
json_t *description_read(const char *path, struct error *err);

/* Adds the version to `description`, and writes it to stable storage. */
int description_write(const char *path, json_t *description, struct error *err);
