/* What the two halves of `hutch cp` share. Each function returns a status. */
#pragma once

#include "cli/relay.h"

#include <sys/types.h>

#define STANDARD_IO "-"

struct copy {
    struct relay relay;
    const char *sandbox, *guest_path, *host_path, *user;
    bool owners, follow;
};

/* The path here, or the archive on standard input, goes into the guest's `folder` as `name`. */
int copy_tree_in(struct copy *copy, const char *folder, const char *name);

/* The guest's folder becomes `name` in `folder` here or, without a `folder`, in an archive. */
int copy_tree_out(struct copy *copy, const char *folder, const char *name);
