/* Passing bytes both ways as they are, with each half-close and reset. */
#pragma once

#include "gate/conn.h"
#include "gate/route.h"

/* Takes over the flow and both connections. `route` is what has led here from `opening`. */
void relay_start(struct flow *flow, struct conn *guest, struct conn *server,
                 const struct opening *opening, struct route route);
