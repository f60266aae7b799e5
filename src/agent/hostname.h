/* The guest's name: in the kernel, in /etc/hostname, and on one line of /etc/hosts. */
#pragma once

#include "base/error.h"

/* The name of a guest that is not set up. */
#define HOSTNAME_NONE "hutch"

int hostname_init(struct error *err);

/* Says that the files may have been changed, so that from now on only the name in them is ours. */
void hostname_cede_files(void);

int hostname_set(const char *name, struct error *err);
