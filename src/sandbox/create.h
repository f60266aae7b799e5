/* The steps that make a sandbox, and unmake it. For sandbox.c. */
#pragma once

#include "sandbox/sandbox.h"

struct plan create_plan(void);

/* The same without its last step, which is the sandbox's row. */
struct plan create_plan_of_machine(void);

/* What the steps need from sandbox.c. */
void sandbox_on_machine_failure(void *owner, const struct error *err);
void sandbox_save(struct sandbox *sandbox);
const struct error *sandbox_why(const struct sandbox *sandbox);

static inline struct sandbox *sandbox_of(struct op *op)
{
    return container_of(op, struct sandbox, op);
}

static inline struct vmm_size sandbox_size(const struct sandbox *sandbox)
{
    return (struct vmm_size){sandbox->info->cpus, sandbox->info->memory_mib,
                             sandbox->info->disk_mib};
}
