/* The TCP connections that a restored guest believes it still has. */
#pragma once

/* Fails those that lead out of the guest with ECONNRESET. Their processes should be frozen. */
void connections_reset(void);
