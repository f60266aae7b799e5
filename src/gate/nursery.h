/*
 * How the daemon starts hutch-gate:
 *
 *     hutch-gate [EXTRA_ROOTS]
 *
 * That one process is the nursery. It loads the root certificates and warms OpenSSL up, which takes
 * far longer than a guest should wait, and then forks a gate for each `nursery.spawn`. It stays
 * root, and hears from nobody but the daemon; it never holds a rule, a key or a guest's byte. It is
 * PID 1 of a namespace and ends when the daemon hangs up, so no gate outlives the daemon.
 */
#pragma once

/* What comes with `nursery.spawn`, in this order. net/slot.h describes the last three. */
enum { GATE_CHANNEL, GATE_TCP, GATE_UDP, GATE_RAW, GATE_FDS };
