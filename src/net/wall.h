/* The nftables rules of the slots' namespace. They are the same however many slots there are. */
#pragma once

#include "base/error.h"

/* Replaces them in one step, in the namespace that the calling thread is in. Blocks. */
int wall_raise(struct error *err);
