/* The tasks that save a sandbox as a snapshot. */
#pragma once

#include "sandbox/task.h"

/* Reads `purpose`, `name`, `labels` and `disk_only`, and sets `snapshot`. */
extern const struct task_kind task_snapshot;

/* Reads `hold`. */
extern const struct task_kind task_suspend;

/* An empty snapshot of the sandbox as it is now, from what task_snapshot reads; or NULL. */
struct snapshot *capture_new(struct sandbox *sandbox, const struct task *task, struct error *err);

/* Seals and finishes one whose draft has been filled. Blocks. */
int capture_seal(struct snapshot *snapshot, struct error *err);
