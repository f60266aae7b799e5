/* The rules of a .dockerignore file. Paths start with a slash, which is the context's top. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define IGNORE_SIZE_MAX MiB

/* A zeroed one excludes nothing. */
struct ignore {
    struct ignore_rule *last;
};

/* An error starts with "line N". Release the rules either way. */
int ignore_parse(struct ignore *ignore, const void *data, size_t size, struct error *err);
void ignore_fini(struct ignore *ignore);

bool ignore_excludes(const struct ignore *ignore, const char *path);

/* Whether the folder is excluded, and no exception can bring back anything in it. */
bool ignore_excludes_all(const struct ignore *ignore, const char *folder);
