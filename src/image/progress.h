/* What set-up and a pull say on standard error: whole lines, alike on a terminal and in a log. */
#pragma once

#include "base/scope.h"

#include <stdbool.h>

extern bool progress_silenced;

/* One of the few large steps. */
void progress_step(const char *format, ...) printf_like(1);

/* Something within the current step. Both calls escape their text, so it may be anyone's. */
void progress_detail(const char *format, ...) printf_like(1);
