/* Interfaces and routes, in the namespace that the calling thread is in. All of it blocks. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

#define LINK_LOOPBACK 1 /* its index, in every namespace */

/* Makes every address local that has no route of its own, so that a gate can answer for any. */
int link_claim_all_addresses(struct error *err);

/* Makes a TAP that lasts until it is removed. Fails with EBUSY if the name is taken. */
int link_make_tap(const char *name, uid_t owner, struct error *err);

/* Returns a descriptor for the TAP that has this name and index, or -1. */
int link_open_tap(const char *name, unsigned ifindex, struct error *err);

/* Brings a TAP up, with a guest at `address` behind it. Doing so again does no harm. */
int link_lead_to_guest(unsigned ifindex, uint32_t address, struct error *err);

/* Fails with ENODEV if there is none. */
int link_find(const char *name, unsigned *ifindex, struct error *err);

/* It need not exist. Its routes and filters go with it. */
int link_remove(unsigned ifindex, struct error *err);
