/* Which host and path a request is for. HTTP has three places to say the first. */
#pragma once

#include "gate/http/exchange.h"

/*
 * Sets the exchange's `host`, and leaves the head with one canonical authority, in its Host too if
 * it has one, and an origin-form target. Otherwise it rejects the head.
 */
bool target_settle(struct exchange *exchange);
