/*
 * Changing the images in a state folder. Changes take turns, across processes too, and each ends by
 * collecting what it has left without a name. These calls block.
 */
#pragma once

#include "image/image.h"

#define CATALOG_NAMES_MAX 1024 /* for each tenant */

/*
 * Links the EROFS file at `path` into the state folder, whose file system it must be on, and points
 * `info->name` at it. Of `info`, the digest and the config count too. The tenant's images may then
 * take up to `space` bytes. Returns the image, or NULL.
 */
struct image *catalog_add(const char *state_dir, const char *tenant, const struct hutch_image *info,
                          const char *path, uint64_t space, struct error *err);

/* What the roots that the tenant has named take, each counted once. */
int catalog_measure(const char *state_dir, const char *tenant, uint64_t *bytes, struct error *err);

/* Points `name` at what `source` refers to. Returns the image, or NULL. */
struct image *catalog_tag(const char *state_dir, const char *tenant, const char *source,
                          const char *name, struct error *err);

/* Removes each of the tenant's names that `name` refers to, and appends them to `removed`. */
int catalog_remove(const char *state_dir, const char *tenant, const char *name,
                   struct list *removed, struct error *err);

/* Unlinks the roots that have no name, and that no image_find() holds. A failure is logged. */
void catalog_collect(const char *state_dir);

typedef int catalog_visit_fn(void *arg, const char *path, struct error *err);

/* Calls `visit` with each root that catalog_collect() would unlink, until it fails. */
int catalog_each_unnamed(const char *state_dir, catalog_visit_fn *visit, void *arg,
                         struct error *err);
