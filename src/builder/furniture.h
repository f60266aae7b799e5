/* Taking out of a sandbox's root what its agent put there. */
#pragma once

#include "base/error.h"
#include "tree/ration.h"

#include <archive.h>

/*
 * Copies one tar archive to another, without the sandbox's names, its resolver, and `authority`, a
 * certificate in PEM. It trusts nothing in the archive, and needs bounded memory so long as `in` is
 * read through `ration`.
 */
int furniture_remove(struct archive *in, struct ration *ration, struct archive *out,
                     const char *authority, struct error *err);
