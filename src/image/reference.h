/* How images are referred to: as Docker spells it, [HOST[:PORT]/]PATH[:TAG][@sha256:DIGEST]. */
#pragma once

#include "base/digest.h"

#define REFERENCE_MAX 512
#define REFERENCE_ID_MIN 12 /* digits */

/* Parts that are absent are empty. */
struct reference {
    char name[REFERENCE_MAX + 1]; /* canonical: no `:latest`, and no tag beside a digest */
    char repository[256];         /* the host and the path */
    size_t host_size;
    char tag[129];
    char digest[DIGEST_SIZE];

    /* The digits of `sha256:DIGITS`, which has no other part, or of a name that is all digits. */
    char id[DIGEST_SIZE];
};

int reference_parse(const char *text, struct reference *reference, struct error *err);

/* The same, but it refuses an id. */
int reference_parse_name(const char *text, struct reference *reference, struct error *err);

/* Whether they are two spellings of one reference. */
bool reference_equal(const char *a, const char *b);
