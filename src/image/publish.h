/* How things get into a state folder: whole, or not at all. These calls block. */
#pragma once

#include "base/error.h"

/*
 * Gives a finished file or folder its final name, in one step that outlasts a power cut. The files
 * inside a folder must be on stable storage already. A folder that had the name is left at `draft`.
 */
int publish(const char *draft, const char *path, struct error *err);

/* The same by a hard link, for a file that is named after its contents: one that is there stays. */
int publish_link(const char *draft, const char *path, struct error *err);

/* Puts a file, or a folder's list of names, on stable storage. */
int publish_flush(const char *path, struct error *err);

/*
 * Takes the lock that the file at `path` stands for, and returns a descriptor that holds it until
 * closed, or -1. `on_wait` may be NULL; it is called if another process has the lock now.
 */
int publish_lock(const char *path, void (*on_wait)(void), struct error *err);
