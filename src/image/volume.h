/*
 * The reflink store: an XFS file system in a file, which holds the whole state folder. The file
 * lies in the very folder that it is mounted over. So whoever can see it knows that it is not
 * mounted, and nothing can take the bare folder for an empty state. These calls block.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define VOLUME_FILE "store.xfs"
/* Where it is made. Beside the finished file, this says that what was copied is yet to be removed.
 */
#define VOLUME_SCRATCH "store.tmp"
#define VOLUME_SECTOR_SIZE 4096

/* Keeps others from making or mounting it until the descriptor is closed. Returns that, or -1. */
int volume_lock(const char *state_dir, struct error *err);

bool volume_is_unmounted(const char *state_dir);

/* Mounts it, if there is one and it is not mounted. Needs the lock, and an absolute path. */
int volume_mount(const char *state_dir, struct error *err);

/*
 * Makes one and moves the folder's contents in, for volume_mount() to finish. Needs the lock. If
 * this fails or is interrupted, the folder is as it was.
 */
int volume_make(const char *state_dir, uint32_t size_mib, struct error *err);
