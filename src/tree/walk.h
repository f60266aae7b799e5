/*
 * Visits a tree that may be changing, each folder before what it holds. It follows no link below
 * the top, passes over what vanishes meanwhile, and needs memory for its depth alone. It blocks.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/stat.h>

#define WALK_DEPTH_MAX 256

struct walk_entry {
    int parent;        /* with `name`, for openat() and its kin */
    const char *name;  /* at the top, the whole path */
    const char *path;  /* the top's path, and then the names that lead here */
    const char *below; /* those names, each after a slash: empty at the top */
    bool follow;       /* `name` is to be followed, if it is a link */
    struct stat status;
};

struct walk {
    /* Returns -1 to fail the walk, 1 to enter the entry if it is a folder, or else 0. */
    int (*visit)(void *arg, const struct walk_entry *entry, struct error *err);
    void *arg;
    bool follow; /* a link at the top */
};

int walk_tree(const struct walk *walk, const char *path, struct error *err);

/* Opens the entry, without blocking on a pipe or following a link that has taken its place. */
int walk_open(const struct walk_entry *entry, int flags);

bool walk_is_mount_point(const struct walk_entry *entry);

/* Calls `visit` with each name in a folder but `.` and `..`, until it fails. Takes over `fd`. */
int walk_names(int fd, const char *path,
               int (*visit)(void *arg, int folder, const char *name, struct error *err), void *arg,
               struct error *err);
