/*
 * Firecracker's jail. hutch-jail joins the cgroups and the slots' network, makes the other
 * namespaces, and becomes Firecracker's own jailer, which changes root and user and becomes
 * Firecracker: one process.
 *
 * That jailer gives the root folder to the VMM's user, since Firecracker binds its sockets there.
 * So nothing in it is what its name says. Sealing takes the folder back before the guest runs.
 */
#pragma once

#include "vmm/vmm.h"

#define FIRECRACKER_API_SOCKET "api.sock"
#define FIRECRACKER_LINK_SOCKET "link.sock"

/* The back end's `spawn`, `seal` and `open_network`. */
int firecracker_jail_spawn(struct vmm *vmm, int console, int errors, struct error *err);
int firecracker_jail_seal(struct vmm *vmm, struct error *err);
int firecracker_jail_open_network(struct vmm *vmm, struct error *err);

/* A new non-blocking connection to a socket in the jail that the VMM itself made, or -1. */
int firecracker_jail_dial(struct vmm *vmm, const char *name);
