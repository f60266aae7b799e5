/* Kinds of event: which a reader asks for, and which lane of the history each is kept in. */
#pragma once

#include "rpc/schema.h"

#define KIND_USAGE "sandbox.usage"
#define KIND_DESTROYED "sandbox.destroyed"

/* Each lane has its own room, so that a busy guest cannot push out what a bill is made from. */
enum lane { LANE_RECORDS, LANE_ACTIVITY, LANES };

enum lane kind_lane(const char *kind);

/*
 * A pattern is a kind, or the first words of one: `net` and `net.` both cover `net.flow`. An empty
 * list covers everything.
 */
bool kinds_cover(struct hutch_strings patterns, const char *kind);

/* Whether they may cover a kind of this lane. */
bool kinds_reach(struct hutch_strings patterns, enum lane lane);
