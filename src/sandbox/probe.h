/*
 * Chooses the back end and the isolation.
 *
 * A /dev/kvm that opens proves nothing: on some hosts it makes a VM in which no ordinary kernel can
 * run. So each candidate must boot a real guest, within a time limit. The verdict is kept in the
 * state folder until the host reboots, or the VMM or the guest kernel changes.
 */
#pragma once

#include "sandbox/host.h"

/* Blocks, and runs the loop. */
int probe_backend(struct host *host, struct error *err);
