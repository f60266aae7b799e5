/*
 * An offline bundle: a state folder's kernel and stock images, as one tar archive under zstd.
 *
 *     bundle.json          the architecture, and the path, size and SHA-256 of each file below
 *     kernel/...           as in a state folder
 *     images/NAME.erofs
 *
 * The files follow in the manifest's order. These calls block.
 */
#pragma once

#include "image/kernel.h"
#include "image/stock.h"

#include <stdint.h>

#define BUNDLE_VERSION 1
#define BUNDLE_MANIFEST "bundle.json"
#define BUNDLE_IMAGES "images"
#define BUNDLE_IMAGE BUNDLE_IMAGES "/%s.erofs"

#define auto_bundle auto_with(bundle_release)

struct bundle;

/* Reads and checks all of it, and writes nothing. Returns NULL on failure. */
struct bundle *bundle_open(const char *path, struct error *err);
void bundle_release(struct bundle **bundle);

/* Of the file at that path in the bundle, or NULL if there is none. */
const char *bundle_digest(const struct bundle *bundle, const char *path);

/* Of all its files together. */
uint64_t bundle_size(const struct bundle *bundle);

/* Puts the files in an empty folder, on stable storage, and checks them again on the way. */
int bundle_unpack(const struct bundle *bundle, const char *folder, struct error *err);

/* `path` appears whole or not at all. `images` ends with NULL. The caller keeps set-up away. */
int bundle_write(const char *path, const char *state_dir, const struct stock *const *images,
                 struct error *err);
