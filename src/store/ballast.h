/*
 * A file that only takes up space, so that there is some to give back when the disk is full: for a
 * deletion to be recorded, and for the daemon to start. Each call takes the path of
 * the database, and blocks.
 */
#pragma once

#include <stdbool.h>

/* Brings it to its full size, if the disk can spare that. Returns whether it could. */
bool ballast_fill(const char *database);

/* Gives up enough for a few transactions. Returns false if none was left. */
bool ballast_spend(const char *database);

/* If the disk is nearly full, gives up half, for all that a daemon writes as it starts. */
void ballast_make_way(const char *database);
