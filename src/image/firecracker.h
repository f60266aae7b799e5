/*
 * Firecracker in a state folder. These calls block.
 *
 *     firecracker/firecracker
 *     firecracker/jailer
 *     firecracker/release.json     the SHA-256 of the archive that they came from
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <stdbool.h>

#define FIRECRACKER_FOLDER "firecracker"

/* Whether both programs are there, and came from the archive with `digest` unless that is NULL. */
bool firecracker_is_installed(const char *state_dir, const char *digest);

/*
 * Makes the programs in a release's archive the state folder's, if the archive has that digest.
 * `scratch` is a folder on the same file system, which the caller clears afterwards.
 */
int firecracker_install(const char *state_dir, const struct buf *archive, const char *digest,
                        const char *scratch, struct error *err);
