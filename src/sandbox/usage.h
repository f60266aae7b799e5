/*
 * Usage records: what a sandbox has consumed since it started, as `sandbox.usage` events.
 *
 * A meter keeps no state on disk but its last record, from which the next daemon carries on. So a
 * number and its figures are saved together or not at all. Readings are taken on one thread, and
 * hence come back in the order of their numbers.
 */
#pragma once

#include "base/op.h"

struct host;
struct hutch_stats;
struct machine;
struct sandbox;

/*
 * After recovery, before any sandbox resumes: carries on the meters of those that were loaded, and
 * closes those of sandboxes whose destruction a crash cut short. Blocks.
 */
int usage_load(struct host *host, struct error *err);

/* When it has begun to run on a new machine. `reason` is a literal, here and below. */
void usage_start(struct sandbox *sandbox, const char *reason);

/* When it has been paused, or resumed from that. */
void usage_note(struct sandbox *sandbox, const char *reason);

/* Takes the last reading of a machine that it is about to give up, and then ends the op's step. */
void usage_conclude(struct sandbox *sandbox, const struct machine *machine, const char *state,
                    const char *reason, struct op *op);

/*
 * Raises the totals in `stats` to what the meter knows without blocking. Returns the machine that
 * it is metering, whose cgroup has the rest of the CPU time; or NULL.
 */
const struct machine *usage_peek(const struct sandbox *sandbox, struct hutch_stats *stats);

/* An undo step: takes the last reading, while there is still a machine to read. */
void usage_settle(struct op *op);

/* Before the sandbox is freed. If it runs on without us, that takes one more reading. */
void usage_stop(struct sandbox *sandbox);
