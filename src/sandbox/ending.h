/* The ways in which a sandbox ends: destroyed, failed, or left for the next daemon. */
#pragma once

#include "sandbox/sandbox.h"

/* Begins to destroy it, unless that has begun. `reason` is a literal, for the event. */
void sandbox_destroy(struct sandbox *sandbox, const char *caller, const char *reason);

/*
 * At shutdown: destroys it, or frees it and leaves it for the next daemon. One that is suspended is
 * always left. One that is busy is only hurried, so call this until it has gone.
 */
void sandbox_stop(struct sandbox *sandbox, bool keep);

/* For this folder. */

/* The `on_failure` of a sandbox's machines. */
void ending_on_machine_failure(void *owner, const struct error *err);

/* Marks it as failed. What is left of its machine goes when its op is next at rest. */
void ending_fail(struct sandbox *sandbox, const struct error *cause);

/* Keeps the logs of one that did not start, and fills in what its caller is told. */
void ending_fail_start(struct sandbox *sandbox, const char *step, const struct error *cause,
                       struct error *err);

/* With its op at rest: goes on with an ending, if one has begun. */
void ending_proceed(struct sandbox *sandbox);

/* What calls that were under way are told. */
const struct error *ending_why(const struct sandbox *sandbox);

/* For one that has been brought back from a failure, or is being freed. */
void ending_forget(struct sandbox *sandbox);
