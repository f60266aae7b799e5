/* The secrets that a sandbox may use. */
#pragma once

#include "secret/grant.h"

struct sandbox;

/*
 * Gives it these grants, which it copies, with their secrets as they are now. If it has a gate,
 * that is told: follow this with warden_await(). Call it again whenever one of the secrets changes.
 */
void grants_apply(struct sandbox *sandbox, const struct stored_grant_list *grants);

/* Puts its grants in the event stream. */
void grants_announce(const struct sandbox *sandbox, const char *caller);

/* What each of these makes points into `scratch`, which starts out empty. */

/* Its grants, as a caller would give them. */
struct hutch_strings grants_describe(const struct sandbox *sandbox, struct buf *scratch);

/* Puts the placeholders beneath a command's own variables. */
void grants_extend_env(const struct sandbox *sandbox, struct hutch_pairs *env, struct buf *scratch);

/* Returns those warnings, and then the ones about its grants. */
struct hutch_strings grants_warnings(const struct sandbox *sandbox, struct hutch_strings first,
                                     struct buf *scratch);
