/* The tasks that stop and start a sandbox's machine where it is. */
#pragma once

#include "sandbox/task.h"

/* Reads `hold`. */
extern const struct task_kind task_pause;

/* Brings a machine that an earlier daemon left, in the middle of anything, in line with its row. */
extern const struct task_kind task_adopt;

/* A step, or an undo: has the machine run or stand still, as the sandbox's state says. */
void pause_restore(struct op *op);

/* For task_resume, if the sandbox is paused. */
extern const struct plan pause_resume_plan;
