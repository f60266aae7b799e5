/* The system calls that a gate may make. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* For syscalls_restrict(). */
int filter_compile(struct buf *code, struct error *err);
