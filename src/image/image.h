/*
 * Finding the root images in a state folder. A tenant sees its own names, and behind them the stock
 * ones; a NULL tenant sees those alone. These calls block.
 */
#pragma once

#include "base/list.h"
#include "image/reference.h"

#include <hutch/types.h>

#define auto_image auto_with(image_release)
#define auto_images auto_with(image_list_fini)

struct image {
    char *name;               /* as it was asked for */
    char digest[DIGEST_SIZE]; /* of the file */
    char *path;               /* an EROFS file that never changes: root's, and readable by all */
    struct hutch_image *info;

    /* Defaults for commands, from `info`. `user` and `cwd` may be NULL. */
    struct hutch_pairs env;
    const char *user, *cwd;
    const struct hutch_image_start *start; /* NULL if it has none, or that is not wanted */
    char *tenants_id;                      /* the id, and whose name this is */

    int hold; /* if above 0, a descriptor whose lock keeps the file from being collected */
    struct list node;
};

/*
 * By name, id or digest. The file stays at `path` until the image is freed, whatever becomes of the
 * name. Returns NULL on failure: `image_not_found`, naming the images that exist, if there is none.
 */
struct image *image_find(const char *state_dir, const char *tenant, const char *name,
                         struct error *err);

void image_free(struct image *image);

/* Appends an image for each name that the tenant sees, in order. Their files are not held. */
int image_list(const char *state_dir, const char *tenant, struct list *images, struct error *err);
void image_list_fini(struct list *images);

bool image_matches(const struct image *image, const struct reference *reference);

/*
 * Stands for all of it that is in a template. The config is only there with a start command, and so
 * are the keys that the command draws, which one tenant must not share with another.
 */
static inline const char *image_essence(const struct image *image)
{
    return image->start ? image->tenants_id : image->digest;
}

static inline void image_release(struct image **image)
{
    image_free(*image);
}
