/* The sockets that a slot makes for its gate. */
#pragma once

#include "net/slot.h"

/* In the slots' namespace. What it had opened by the time that it fails stays in the slot. */
int sockets_open(struct slot *slot, struct error *err);
void sockets_close(struct slot *slot);
