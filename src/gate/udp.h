/* UDP under `udp://` rules. Each path is a flow, with a socket of its own, until it falls idle. */
#pragma once

#include "gate/datagram.h"

void udp_forward(const struct datagram *datagram);
