/*
 * The JSON documents of a container image, in OCI's form and Docker's. They are a stranger's, and
 * the daemon parses none. Strings that come out of a document point into it.
 */
#pragma once

#include "base/digest.h"

#include <hutch/types.h>
#include <jansson.h>

#define OCI_DOCUMENT_MAX (4 * MiB)
#define OCI_NESTING_MAX 4 /* of indexes */
#define OCI_LAYERS_MAX 1024

struct oci_descriptor {
    const char *digest; /* with its prefix */
    uint64_t size;
};

/* The digits of `sha256:DIGITS`, or NULL if it is anything else. */
const char *oci_digits(const char *digest);

/* Fails, naming both, unless `actual` is the digits of `expected`. */
int oci_check_digest(const char *expected, const char *actual, struct error *err);

/* Returns a new reference, or NULL. */
json_t *oci_parse(const void *data, size_t size, struct error *err);

int oci_descriptor(json_t *object, struct oci_descriptor *descriptor, struct error *err);

static inline bool oci_is_index(json_t *document)
{
    return json_is_array(json_object_get(document, "manifests"));
}

/* Finds the entry of an index that is for this host. */
int oci_choose(json_t *index, struct oci_descriptor *chosen, struct error *err);

/* Checks a manifest, and returns its layers' descriptors, or NULL. */
json_t *oci_manifest(json_t *manifest, struct oci_descriptor *config, struct error *err);

/* Fails unless an image's configuration is for this host. */
int oci_check_platform(json_t *configuration, struct error *err);

/* Takes an array of strings, or nothing. free() the items, even if it is neither. */
bool oci_words(json_t *array, struct hutch_strings *words);

/* Frees the three lists, but not their strings. */
void oci_config_fini(struct hutch_image_config *config);
