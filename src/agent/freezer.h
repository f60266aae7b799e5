/* Holds the user's processes still from `guest.freeze` until the guest knows who and when it is. */
#pragma once

#include <stdbool.h>

/* Whether processes have been told to freeze, whether or not all have. */
bool freezer_is_on(void);

/* Lets them run, and fails every `guest.freeze` that is under way. */
void freezer_thaw(void);
