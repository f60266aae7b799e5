/*
 * The files that say what a name points at. Roots and names are kept apart, so that a name can move
 * and several can share one file:
 *
 *     images/sha256/DIGEST.erofs
 *     images/names/NAME.json             a stock image, whose tenant is NULL
 *     images/tenants/TENANT/HASH.json    after the hash of a name, which may be too long for a file
 *
 * Names are canonical. These calls block.
 */
#pragma once

#include "image/image.h"

#include <limits.h>

#define RECORD_IMAGES "%s/images"
#define RECORD_ROOTS RECORD_IMAGES "/sha256"
#define RECORD_ROOT RECORD_ROOTS "/%s.erofs"
#define RECORD_TENANTS RECORD_IMAGES "/tenants"

const char *record_folder(char path[PATH_MAX], const char *state_dir, const char *tenant);

/* Leaves `*image` alone if there is no such name. */
int record_read(const char *state_dir, const char *tenant, const char *name, struct image **image,
                struct error *err);

/* Appends them in no order. */
int record_read_all(const char *state_dir, const char *tenant, struct list *images,
                    struct error *err);

/* Of `info`, it keeps the name, the digest and the config. */
int record_write(const char *state_dir, const char *tenant, const struct hutch_image *info,
                 const char *root_digest, struct error *err);

int record_remove(const char *state_dir, const char *tenant, const char *name, struct error *err);
