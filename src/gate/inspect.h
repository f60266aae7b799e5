/* HTTP/1.1 and HTTP/2 between the guest and a server, with every request judged and written anew.
 */
#pragma once

#include "gate/conn.h"
#include "gate/gate.h"

/*
 * Takes over the flow and the guest's connection, from which nothing has been read but a TLS
 * handshake. `sni` is the canonical name in that, and NULL in the clear.
 */
void inspect_start(struct flow *flow, struct conn *guest, const char *sni);
