/* A kernel's modules, and an order in which to load some of them. A zeroed set is empty. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <stdbool.h>

struct module {
    char *name;          /* with '_' for '-', as the kernel has it */
    struct buf contents; /* as packaged until the module is chosen, then plain ELF */
    bool built_in;
    bool visited;
    struct module *next_chosen;
};

struct modules {
    struct module *all;
    size_t count;
    struct module *chosen; /* each comes after all that it depends on */
};

void modules_fini(struct modules *modules);

/* Takes a file of a kernel package if it is a module, or the list of the built-in ones. */
void modules_offer(struct modules *modules, const char *path, struct buf *contents);

/* The calls below come after the last offer. */
struct module *modules_find(const struct modules *modules, const char *name);

/* Appends to `chosen` whatever must still be loaded for the kernel to have `name`. */
int modules_choose(struct modules *modules, const char *name, struct error *err);
