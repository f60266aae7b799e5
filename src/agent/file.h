/* What the file.* methods share. */
#pragma once

#include "agent/user.h"
#include "rpc/peer.h"

#include <sys/stat.h>

/* A file that is being replaced has a name of this and an id for a moment. No watch reports it. */
#define FILE_DRAFT_PREFIX ".hutch-"

/* The file that a call is about, and who it acts as. */
struct file_target {
    char path[PATH_MAX]; /* absolute */
    struct user user;
};

/* Fills in `target` from a call's parameters and enters its user. After success, leave that user.
 */
int file_enter(struct file_target *target, const char *path, const char *user, struct error *err);

struct hutch_file file_describe(const struct stat *status);

/* As fstatat(), which takes the `flags`. What a link says is kept in `target`. */
int file_inspect(int folder, const char *name, int flags, struct hutch_file *file,
                 char target[PATH_MAX]);

/* Adds what `detail` asks for. The names are kept in `names`. */
void file_add_detail(int folder, const char *name, struct hutch_file *file,
                     struct user_names *names);

/* Makes a folder and its parents, unless they are there. */
int file_make_folders(const char *path, struct error *err);

/*
 * Serves a call that is over at once. Runs `act` on the absolute path as the user, and replies:
 * with a description of that path, if the method's result is a `file`.
 */
void file_serve(struct rpc_call *call, const char *path, const char *user,
                int (*act)(const char *path, const void *params, struct error *err),
                const void *params);
