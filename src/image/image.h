/* The root images in a state folder. These calls block. */
#pragma once

#include "image/digest.h"

#include <hutch/types.h>

struct image {
    char *name;
    char digest[DIGEST_SIZE]; /* of the file */
    char *path;               /* an EROFS file that never changes: root's, and readable by all */

    /* Defaults for commands. `user` and `cwd` may be NULL. */
    struct hutch_pairs env;
    char *user, *cwd;
};

/* Returns NULL on failure: `image_not_found`, naming the images that exist, if there is none. */
struct image *image_load(const char *state_dir, const char *name, struct error *err);
void image_free(struct image *image);

/*
 * Moves the EROFS file at `image->path` into the state folder, fills in `image->digest`, and then
 * points the name at it. The file's folder is for scratch, and must be on the same file system.
 */
int image_add(const char *state_dir, struct image *image, struct error *err);
