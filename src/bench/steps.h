/* What scripts are made of. They work on the round's own sandboxes, or else on the subject. */
#pragma once

#include "bench/load.h"

#define COMMAND_TIMEOUT_MS 300000

void step_ping(struct round *round);
void step_create(struct round *round);
void step_fork(struct round *round);
void step_run(struct round *round);
void step_pause(struct round *round);
void step_suspend(struct round *round);
void step_resume(struct round *round);

/* Makes the round's first sandbox the subject. */
void step_adopt(struct round *round);

/* Never the subject. */
void step_destroy(struct round *round);

/* Fails the round unless its command has succeeded, and returns whether it has. */
bool step_check_outcome(struct round *round, const struct hutch_outcome *outcome);
