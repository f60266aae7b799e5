/* A new TCP flow, until it is refused, relayed or inspected. */
#pragma once

#include "gate/conn.h"
#include "gate/gate.h"

/* Takes over both. */
void triage_start(struct flow *flow, struct conn *guest);
