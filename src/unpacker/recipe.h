/* What an archive says that its image is made of: layers in order, and a config. */
#pragma once

#include "image/oci.h"
#include "unpacker/layer.h"

struct recipe {
    struct layer layers[OCI_LAYERS_MAX];
    size_t layer_count;
    struct hutch_image_config config;
    const char *digest; /* of the manifest or index; may be NULL */
};

enum hutch_image_format recipe_guess_format(struct tree *archive);

/*
 * Fills in a zeroed recipe from an OCI layout or from what `docker save` wrote, and verifies all
 * but the layers' `diff_id`. `pick` may be NULL.
 */
int recipe_read(struct tree *archive, enum hutch_image_format format, const char *pick,
                struct recipe *recipe, struct error *err);

/* Puts the caller's config over the image's. */
void recipe_amend(struct recipe *recipe, const struct hutch_image_config *changes);
