/* What makes this guest one particular sandbox: its name, clock, entropy and defaults. */
#pragma once

#include "base/fs.h"
#include "rpc/schema.h"

/* The parameters of the latest `guest.setup`, or NULL. */
extern const struct agent_guest_setup_params *sandbox;

int sandbox_init(struct error *err);

/* Fails unless the guest is set up. */
int sandbox_require(struct error *err);

/* Makes the guest refuse commands again, until the next `guest.setup`. */
void sandbox_forget(void);

/* Makes a path absolute, from the default working folder. NULL is that folder itself. */
int sandbox_resolve(const char *path, char resolved[PATH_MAX], struct error *err);

/* The same from `home`, for which `~` also stands. NULL is the working folder, if there is one. */
int sandbox_resolve_from(const char *home, const char *path, char resolved[PATH_MAX],
                         struct error *err);
