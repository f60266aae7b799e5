/* What the methods that list a page at a time have in common. */
#pragma once

#include "rpc/peer.h"

#define LISTING_PAGE_DEFAULT 100

/* A cursor is the `order` of the last item given, and NULL is 0. On failure, answers the call. */
int listing_read_cursor(struct rpc_call *call, const char *cursor, uint64_t *order);

bool listing_has_labels(struct hutch_pairs labels, struct hutch_pairs wanted);
