/* What the file.* methods share. */
#pragma once

#include "agent/user.h"

#include <hutch/types.h>
#include <sys/stat.h>

/* The file that a call is about, and who it acts as. */
struct file_target {
    char path[PATH_MAX]; /* absolute */
    struct user user;
};

/* Fills in `target` from a call's parameters and enters its user. After success, leave that user.
 */
int file_enter(struct file_target *target, const char *path, const char *user, struct error *err);

struct hutch_file file_describe(const struct stat *status);
