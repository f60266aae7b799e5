/* What the parts of `hutch image build` share. Functions with no `err` return a status. */
#pragma once

#include "builder/context.h"
#include "builder/script.h"
#include "cli/cli.h"

struct build {
    struct cli *cli;
    const char *dockerfile, *name;
    struct hutch_sandbox_create_params create; /* from the flags */
    bool no_cache;

    struct arena arena;
    struct context context;
    struct script script;
    const struct hutch_image *base;
    const struct hutch_sandbox *sandbox;
};

/* Does the action in the sandbox. */
int build_perform(struct build *build, const struct action *action);

/* Makes the sandbox's root into the image, which rpc_value_free() releases. */
int build_export(struct build *build, const struct hutch_image **image);

/* Says why an action failed, and where in the Dockerfile it is. */
int build_fail(const struct build *build, const struct action *action, const char *why);

/* Gives each action its key, which stands for the files as they are after it. */
int build_cache_prepare(struct build *build);

/*
 * Returns how many actions are cached, and the snapshot after the last, for hutch_free(). With
 * `no_cache` it deletes their entries instead.
 */
size_t build_cache_find(const struct build *build, const struct hutch_snapshot **snapshot);

/* A build goes on without it, so a failure is only a warning. */
void build_cache_store(const struct build *build, const struct action *action);

/* Notes in the last action's entry which image came of it. */
void build_cache_remember(const struct build *build, const struct hutch_image *image);

/* Gives the build's name to that image, if it is still there and has the config that is wanted. */
const struct hutch_image *build_cache_recall(const struct build *build,
                                             const struct hutch_snapshot *last);
