/* The archive that a COPY or a WORKDIR unpacks at a guest's root. */
#pragma once

#include "builder/context.h"
#include "builder/script.h"

#include <archive.h>

/* What only the guest can tell. */
struct copy_target {
    struct archive *archive;
    bool is_folder;
    uid_t uid;
    gid_t gid;
};

/*
 * `digest` covers the names, modes and contents that the action copies, and neither their times nor
 * the target. With a NULL target, that is all that this makes.
 */
int copy_pack(const struct context *context, const struct action *action,
              const struct copy_target *target, char digest[DIGEST_SIZE], struct error *err);
