/*
 * A snapshot is a folder that never changes: the files that a VMM saved, and a manifest that says
 * what they need and what they should contain. These calls block.
 */
#pragma once

#include "base/error.h"
#include "rpc/schema.h"

#define SNAPSHOT_FORMAT 1

/* Adds the manifest to a folder. The format and the list of files are filled in here. */
int snapshot_seal(const char *folder, struct stored_snapshot_manifest manifest, struct error *err);

/* Checks every file against the manifest. */
int snapshot_verify(const char *folder, struct error *err);
