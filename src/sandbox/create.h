/* Making a sandbox, by the steps that also unmake it. */
#pragma once

#include "sandbox/sandbox.h"

/*
 * Begins to create one, or returns the one that has this idempotency key. If its state is
 * `creating`, the caller joins `started`.
 */
struct sandbox *sandbox_create(struct host *host, struct actor actor,
                               const struct hutch_sandbox_create_params *params, uint64_t due_us,
                               struct error *err);

struct plan create_plan(void);

/* The same without its last step, which is the sandbox's row. */
struct plan create_plan_of_machine(void);
