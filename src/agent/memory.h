/* How the guest's memory is shared between the agent and the commands. */
#pragma once

#include <stddef.h>

struct memory {
    size_t journals; /* for the output of all processes together */
    size_t commands; /* for all processes together */
};

extern struct memory memory;

/* Fills in `memory`, from what is free after boot. */
void memory_plan(void);
