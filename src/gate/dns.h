/* The guest's resolver. It asks the daemon only for the addresses of names that the rules allow. */
#pragma once

#include "gate/conn.h"
#include "gate/gate.h"

#define DNS_PORT 53

void dns_serve_datagram(uint16_t guest_port, const uint8_t *data, size_t size);

/* Takes over both. */
void dns_serve_stream(struct flow *flow, struct conn *guest);
