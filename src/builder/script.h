/*
 * What a Dockerfile means: the actions that change files, and the config that results. All of it is
 * known before anything runs. An error starts with "line N" if it is about one.
 */
#pragma once

#include "base/digest.h"
#include "builder/dockerfile.h"

struct action {
    enum { ACTION_RUN, ACTION_COPY, ACTION_WORKDIR } kind;
    const struct instruction *instruction;
    const char *user; /* who runs it, or owns what it makes; NULL for root */
    const char *path; /* absolute: where it runs, or what it makes */

    struct hutch_strings words; /* a command, or the sources of a copy */
    struct hutch_pairs env;     /* a command's: ARG and ENV */
    bool into_folder;           /* the copy's destination was written as one */
    const char *mode;           /* octal, from --chmod; may be NULL */

    /* For the cache to fill in. */
    char content[DIGEST_SIZE], key[DIGEST_SIZE];
};

struct script {
    const char *base;
    struct action *actions;
    size_t count;
    struct hutch_image_config config;
    struct hutch_strings notes; /* on what is ignored */

    struct arena *arena;
    struct dockerfile file;
    const struct instruction *at;
    struct hutch_pairs given, globals, args;
    struct hutch_pairs declared; /* the names of all ARGs so far */
    struct hutch_strings shell;
    bool has_own_cmd;
};

/* Reads up to FROM, which gives `base`. The result points into the arena and the build args. */
int script_begin(struct script *script, struct arena *arena, const void *text, size_t size,
                 struct hutch_pairs build_args, struct error *err);

/* Reads the rest. The result points into the base's config too. */
int script_finish(struct script *script, const struct hutch_image_config *base, struct error *err);
