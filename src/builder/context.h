/*
 * The folder that a build copies from, less what its .dockerignore excludes. The kernel resolves
 * every path as if that folder were the root, so no link and no `..` leads out of it.
 */
#pragma once

#include "builder/ignore.h"

#include <sys/stat.h>

#define CONTEXT_WILDCARDS "*?["

struct context {
    int root;
    struct ignore ignore;
};

struct context_entry {
    /* From the source that it is in. For a source that is itself a file, that one's last name. */
    const char *name;
    bool is_source;
    struct stat status;
    int fd;             /* of a regular file */
    const char *target; /* of a link */
};

typedef int context_visit_fn(void *arg, const struct context_entry *entry, struct error *err);

/* DOCKERFILE.dockerignore, if it is named and exists, has the rules. Close it either way. */
int context_open(struct context *context, const char *folder, const char *dockerfile,
                 struct error *err);
void context_close(struct context *context);

/*
 * Visits the files that `source` matches, and all that is in the folders that it matches, in the
 * order of their names. It is absolute and clean, and may have wildcards. A link is followed if it
 * is matched, and not if it is found in a folder. Devices, pipes and sockets are passed over.
 */
int context_visit(const struct context *context, const char *source, context_visit_fn *visit,
                  void *arg, struct error *err);
