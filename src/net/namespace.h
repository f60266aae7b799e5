/* Network namespaces, held by descriptor. Everything here blocks, and any thread may call it. */
#pragma once

#include "base/error.h"

/* Returns a descriptor, or -1. The calling thread stays where it is. */
int namespace_new(struct error *err);

/* Fails if `fd` is the namespace that the calling thread is in. */
int namespace_check_foreign(int fd, struct error *err);

/* Returns what `work` returns. The thread is back when this does, and no other has moved. */
int namespace_run(int fd, int (*work)(void *arg, struct error *err), void *arg, struct error *err);

/* Sets the sysctls of the namespace that the calling thread is in, as the slots need them. */
int namespace_tune(struct error *err);
