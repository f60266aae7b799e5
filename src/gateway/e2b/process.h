/* envd names a command by its process number, and hutch by an id. */
#pragma once

#include "gateway/fields.h"

/* An errand's state must begin with this. */
struct selection {
    uint32_t pid;
    void (*then)(struct errand *errand, const struct hutch_process *process);
};

/* Finds the running command that a selector names, and goes on. */
void process_select(struct errand *errand, json_t *selector,
                    void (*then)(struct errand *errand, const struct hutch_process *process));

/* Reads a `pty`. May refuse. */
bool process_read_terminal(struct errand *errand, json_t *pty, struct hutch_terminal *terminal);
