/* The tasks that give a sandbox a new machine, from a snapshot. */
#pragma once

#include "sandbox/task.h"

/*
 * Wakes one from either kind of sleep, and recovers one whose machine was lost. Reads `cold`,
 * `wait_ms`, and `unasked`, with which one that is held stays asleep.
 */
extern const struct task_kind task_resume;

/* Reads `snapshot`, `cold` and `wait_ms`. */
extern const struct task_kind task_rollback;

/* Gives `info` the parent and the expiry that either task leads to. It points into the catalogue.
 */
void revive_describe(const struct task *task, struct hutch_sandbox *info);
