/* Sharing the host with its real work: how much of it a run may take, and the pool. */
#pragma once

#include "bench/session.h"

/*
 * Sets the session's `model`, `pool_size` and `room`, from a sandbox of its own. The room is half
 * of what would be free without that one, by each budget, each quota and the host's real memory.
 */
int room_survey(struct session *session, const char *sandbox, struct error *err);

/* Until the model's pool, if any, is full. One that does not fill is waited for only once. */
void room_await_pool(struct session *session);
