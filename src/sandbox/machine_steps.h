/* The tables behind a machine's operations, and what they share with machine.c. */
#pragma once

#include "sandbox/machine.h"

/* Undoing the restore also destroys a machine that was booted or adopted. */
extern const struct plan machine_boot_plan, machine_restore_plan;
extern const struct plan machine_save_plan, machine_warm_plan, machine_rest_plan;
extern const struct plan machine_assign_plan, machine_pause_plan, machine_halt_plan;
extern const struct plan machine_dump_plan, machine_proceed_plan;

void machine_on_link_up(struct link *link);

/* Lets the next restore begin, if this one had a turn. */
void machine_pass_turn(struct machine *machine);

/* Stops watching it, and fails the calls on its link with `why`. */
void machine_let_go(struct machine *machine, const struct error *why);

static inline struct machine *machine_of(struct op *op)
{
    return container_of(op, struct machine, op);
}
